"""The tabletop as a MuJoCo model: an arm, a table, a light, cameras and a task's props."""

from collections.abc import Sequence

import mujoco

from sims.robots.arm import Arm
from sims.tasks.task import Prop
from vla.errors import HoneError

_TABLETOP = """
<mujoco>
  <option integrator="implicitfast" cone="elliptic" impratio="5" tolerance="1e-6">
    <flag autoreset="disable"/>
  </option>
  <size memory="512K"/>
  <statistic extent="1" center="0.5 0 0.1"/>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0 0 0" specular="0 0 0"/>
    <map znear="0.01" zfar="10" shadowclip="1"/>
  </visual>
  <worldbody>
    <light type="directional" pos="1.2 0.4 2" dir="-0.45 -0.2 -1" diffuse="0.6 0.6 0.6"
           specular="0 0 0"/>
    <geom name="table" type="plane" size="3 3 4" pos="0.3 0 0" rgba="0.47 0.38 0.3 1"
          conaffinity="3"/>
    <camera name="front" pos="1.2 0 0.45" xyaxes="0 1 0 -0.52 0 0.855" fovy="40"/>
    <camera name="viewer" pos="1.25 -0.5 0.62" xyaxes="0.53 0.85 0 -0.4 0.25 0.88" fovy="44"/>
  </worldbody>
</mujoco>
"""
ARM = "arm/"
"""What the names of the arm's bodies, joints and actuators begin with."""
VIEWER = "viewer"
"""The camera from which videos are filmed."""


def build_model(arm: Arm, props: Sequence[Prop], timestep: float) -> mujoco.MjModel:
    """Compile the scene. Each prop is a body, and each has a contact sensor, under its own name."""
    spec = mujoco.MjSpec.from_string(_TABLETOP)
    spec.option.timestep = timestep
    try:
        robot = mujoco.MjSpec.from_file(str(arm.path))
        robot.option = spec.option
        spec.attach(robot, prefix=ARM, frame=spec.worldbody.add_frame())
        for camera in spec.cameras:
            camera.name = camera.name.removeprefix(ARM)
        for index, prop in enumerate(props):
            _add_prop(spec, prop, ARM + arm.hand, position=(0.2 * index, 1.0, prop.size[-1]))
        return spec.compile()
    except ValueError as error:
        raise HoneError(
            f"The scene with the arm {arm.mjcf!r} does not compile: {error}\n"
            "Check sim.arm and the tasks' props."
        ) from error


def _add_prop(spec: mujoco.MjSpec, prop: Prop, hand: str, position: tuple[float, ...]) -> None:
    body = spec.worldbody.add_body(name=prop.name, pos=position, mocap=prop.mass is None)
    geom = body.add_geom(
        type=getattr(mujoco.mjtGeom, f"mjGEOM_{prop.shape.upper()}"),
        size=(*prop.size, 0.0)[:3],
        rgba=(*prop.color, 1.0),
        conaffinity=3,
    )
    if prop.mass is not None:
        geom.mass = prop.mass
        body.add_freejoint(name=prop.name)
    spec.add_sensor(
        name=prop.name,
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_XBODY,  # For this sensor: the body and all below it.
        objname=hand,
        reftype=mujoco.mjtObj.mjOBJ_BODY,
        refname=prop.name,
        intprm=(1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1),
    )
