# The keys of the console's page. Unlike a terminal, a browser says when one is let go.
_target_: real.teleop.Stick
topic: /hone_keys
source: console
axes: [{0: 0.5}, {1: 0.5}, {2: 0.5}, {3: 0.5}, {4: 0.5}, {5: 0.5}]
buttons: {close: 0, open: 1, hold: 2}
