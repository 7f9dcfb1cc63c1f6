"""A made-up arm of six joints, written as vendors write theirs: a ROS package, and an MJCF scene.

Upright at zero, it is 0.95 m tall to its fingertips, which open by 0.09 m.
"""

import itertools

import torch

from algos.evaluation import held_out

# Each joint: its name, height above the last, axis, limit, and the length of its link.
JOINTS = [
    ("waist", 0.1, "0 0 1", 3.0, 0.1),
    ("shoulder", 0.1, "0 1 0", 2.0, 0.33),
    ("elbow", 0.33, "0 1 0", 2.7, 0.15),
    ("forearm", 0.15, "0 0 1", 3.0, 0.14),
    ("pitch", 0.14, "0 1 0", 2.2, 0.04),
    ("roll", 0.04, "0 0 1", None, 0.03),
]
NAMES = tuple(name for name, *_ in JOINTS)
_INERTIAL = """<inertial><mass value="{}"/>
  <inertia ixx="0.002" iyy="0.002" izz="0.002" ixy="0" ixz="0" iyz="0"/></inertial>"""


def write_package(folder):
    """Its URDF's path. The looks are COLLADA, and a finger is a text STL in millimetres."""
    (meshes := folder / "meshes").mkdir(parents=True)
    (meshes / "finger.stl").write_text(_box_stl((-10, 0, 0), (10, 10, 60)))
    parts, parent = ['<link name="base"/>'], "base"
    for name, height, axis, limit, length in JOINTS:
        kind = "revolute" if limit else "continuous"
        span = f'lower="-{limit}" upper="{limit}"' if limit else ""
        size = "0.05 0.05" if limit else "0.04 0.11"
        parts.append(f"""<link name="{name}_link">{_INERTIAL.format(0.8)}
  <visual><geometry><mesh filename="package://tiny_description/meshes/{name}.dae"/></geometry>
  </visual>
  <collision><origin xyz="0 0 {length / 2}"/><geometry><box size="{size} {length}"/></geometry>
  </collision></link>
<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{name}_link"/>
  <origin xyz="0 0 {height}"/><axis xyz="{axis}"/>
  <limit {span} effort="30" velocity="3"/></joint>""")
        parent = f"{name}_link"
    for name, yaw, span, mimic in [
        ("left", 0, 'lower="0" upper="0.045"', ""),
        ("right", 3.14159265, 'lower="-0.045" upper="0"', '<mimic joint="left" multiplier="-1"/>'),
    ]:
        parts.append(f"""<link name="{name}_finger">{_INERTIAL.format(0.03)}
  <collision><origin rpy="0 0 {yaw}"/><geometry>
    <mesh filename="package://tiny_description/meshes/finger.stl" scale="0.001 0.001 0.001"/>
  </geometry></collision></link>
<joint name="{name}" type="prismatic"><parent link="roll_link"/><child link="{name}_finger"/>
  <origin xyz="0 0 0.03"/><axis xyz="0 1 0"/><limit {span} effort="50" velocity="0.2"/>
  {mimic}</joint>""")
    parts.append("""<link name="flange"/>
<joint name="mount" type="fixed"><parent link="roll_link"/><child link="flange"/>
  <origin rpy="0 -1.57079633 0"/></joint>""")
    (path := folder / "urdf" / "tiny.urdf").parent.mkdir()
    path.write_text(
        '<?xml version="1.0"?>\n<robot name="tiny">\n' + "\n".join(parts) + "\n</robot>\n"
    )
    return path


def write_scene(folder):
    """The same arm facing along y, with motors, a tendon, and a floor, lamp, ball and keyframe."""
    links = "".join(
        f"""<body name="{name}_link" pos="0 0 {height}">
  <joint name="{name}" axis="{axis}" range="-{limit or 3} {limit or 3}"/>
  <geom type="capsule" size="0.025" fromto="0 0 0 0 0 {length if limit else 0.005}" mass="0.8"/>"""
        for name, height, axis, limit, length in JOINTS
    )
    fingers = "".join(
        f"""<body pos="0 0 0.03" euler="0 0 {yaw}">
  <joint name="{name}" type="slide" axis="0 1 0" range="0 0.045"/>
  <geom type="box" size="0.01 0.005 0.03" pos="0 0.005 0.03"/></body>"""
        for name, yaw in (("left", 0), ("right", 3.14159265))
    )
    motors = "".join(f'<motor joint="{name}" gear="10" ctrlrange="-2 2"/>' for name in NAMES[2:])
    (folder / "robot.xml").write_text(f"""<mujoco><compiler angle="radian"/>
<worldbody><body name="stand" euler="0 0 1.57079633">{links}
  <site name="pinch" pos="0 0 0.07"/><camera name="eye" pos="-0.06 0 0" euler="3 0 0" fovy="70"/>
  {fingers}{"</body>" * 7}</worldbody>
<tendon><fixed name="both"><joint joint="left" coef="0.5"/><joint joint="right" coef="0.5"/></fixed>
</tendon>
<actuator><position name="a" joint="waist" kp="500" kv="12" forcerange="-25 25"/>
  <position name="b" joint="shoulder" kp="90000" forcerange="-40 40"/>{motors}
  <position name="grip" tendon="both" kp="100"/></actuator></mujoco>""")
    (path := folder / "scene.xml").write_text("""<mujoco><include file="robot.xml"/>
<option timestep="0.0005" gravity="0 0 -3"/>
<worldbody><light pos="0 0 3"/><geom name="floor" type="plane" size="1 1 1" pos="0 0 0.1"/>
  <camera name="front" pos="0 0 5"/><body name="ball" pos="0.5 0 1"><freejoint/><geom size="0.1"/>
</body></worldbody>
<keyframe><key name="home" qpos="0 0 0 0 0 0 0 0 0.5 0 1 1 0 0 0"/></keyframe></mujoco>""")
    return path


def expert_success(env):
    """The share of the envs in which the expert succeeds. None may have a fault."""
    env.reset(held_out(env.tasks, env.num_envs, seed=0))
    steps = [env.step(env.expert()[:, None]) for _ in range(env.max_steps)]
    assert not any(step.fault.any() for step in steps)
    return torch.cat([step.success for step in steps], 1).any(1).float().mean().item()


def _box_stl(low, high):
    corners = list(itertools.product(*zip(low, high, strict=True)))
    sides = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
    facets = [
        "".join("vertex {} {} {}\n".format(*corners[i]) for i in triangle)
        for a, b, c, d in sides
        for triangle in ((a, b, c), (a, c, d))
    ]
    text = "".join(f"facet normal 0 0 0\nouter loop\n{f}endloop\nendfacet\n" for f in facets)
    return f"solid box\n{text}endsolid box\n"
