# @package sim.randomization
# Moderate, on every axis. The held-out shifts of camera and light begin where these end.
light_turn: 0.4
brightness: 0.4
color: 0.08
texture: 0.5
camera_move: 0.02
camera_turn: 0.03
mass: 3.0
friction: 1.4
latency: 0.05
