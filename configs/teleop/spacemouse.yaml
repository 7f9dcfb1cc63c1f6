# For `ros2 run spacenav spacenav_node`. Unplugged, it goes on sending zeros.
_target_: real.teleop.Stick
topic: /spacenav/joy
axes: [{0: 1.5}, {1: 1.5}, {2: 1.5}, {3: 1.5}, {4: 1.5}, {5: 1.5}]
zeros_when_lost: true
buttons: {close: 0, open: 1}
