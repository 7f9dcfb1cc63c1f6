# @package teacher
defaults:
  - /critic@_here_: preferences
