<!-- For other tools. Hone writes this from twin.yaml, and reads only that. -->
<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>

  <option timestep="0.01" impratio="5" tolerance="1e-06" integrator="implicitfast" cone="elliptic">
    <flag autoreset="disable"/>
  </option>

  <size memory="512K"/>

  <statistic extent="1" center="0.5 0 0.1"/>

  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0 0 0" specular="0 0 0"/>
    <map zfar="10"/>
  </visual>

  <default>
    <default class="arm/main">
      <default class="arm/panda">
        <joint range="-2.8973 2.8973" armature="0.6" damping="1"/>
        <geom type="capsule" contype="2" conaffinity="0" rgba="0.82 0.84 0.87 1"/>
        <general forcerange="-87 87" input="pos" biastype="affine" gainprm="4000" biasprm="0 -4000 -110"/>
        <default class="arm/panda_wrist">
          <joint armature="0.2"/>
          <general forcerange="-12 12" gainprm="700" biasprm="0 -700 -18"/>
        </default>
        <default class="arm/panda_finger">
          <joint type="slide" range="0 0.04" armature="0.5" damping="100" axis="0 1 0"/>
          <geom size="0.01 0.006 0.027" type="box" priority="1" friction="1.2" rgba="0.13 0.13 0.15 1" mass="0.03"/>
          <general forcerange="-20 20" gainprm="2000" biasprm="0 -2000 0"/>
        </default>
      </default>
    </default>
  </default>

  <asset>
    <texture type="2d" colorspace="linear" name="table/skin" file="assets/table.png"/>
    <texture type="2d" colorspace="linear" name="block/skin" file="assets/object_1.png"/>
    <texture type="2d" colorspace="linear" name="jar/skin" file="assets/object_2.png"/>
    <texture type="2d" colorspace="linear" name="coaster/skin" file="assets/object_3.png"/>
    <material name="table/skin" texture="table/skin" specular="0"/>
    <material name="block/skin" texture="block/skin" specular="0"/>
    <material name="jar/skin" texture="jar/skin" specular="0"/>
    <material name="coaster/skin" texture="coaster/skin" specular="0"/>
    <mesh name="table/skin" content_type="model/obj" file="assets/table.obj" inertia="shell"/>
    <mesh name="block/0" content_type="model/obj" file="assets/object_1_hull_0.obj" scale="1 1.00108 1.00096"/>
    <mesh name="block/skin" content_type="model/obj" file="assets/object_1.obj" scale="1 1.00108 1.00096" inertia="shell"/>
    <mesh name="jar/0" content_type="model/obj" file="assets/object_2_hull_0.obj" scale="1.00046 1 1"/>
    <mesh name="jar/skin" content_type="model/obj" file="assets/object_2.obj" scale="1.00046 1 1" inertia="shell"/>
    <mesh name="coaster/0" content_type="model/obj" file="assets/object_3_hull_0.obj"/>
    <mesh name="coaster/skin" content_type="model/obj" file="assets/object_3.obj" inertia="shell"/>
  </asset>

  <worldbody>
    <geom name="table" size="3 3 4" pos="0.3 0 0.000868635" type="plane" conaffinity="3" rgba="0.278431 0.294118 0.305882 1"/>
    <camera name="viewer" quat="0.750249 0.449084 0.249214 0.416343" pos="1.25 -0.5 0.62" fovy="44"/>
    <camera name="front" quat="0.609487 0.274425 0.32469 0.669173" pos="1.08992 0.0694037 0.540352" fovy="44.6252"/>
    <light pos="1.2 0.4 2" dir="-0.403705 -0.179425 -0.897123" diffuse="0.6 0.6 0.6" specular="0 0 0" type="directional"/>
    <body name="arm/link0" childclass="arm/panda">
      <geom size="0.085 0.07" pos="-0.02 0 0.07" type="cylinder" contype="0"/>
      <body name="arm/link1" pos="0 0 0.333" gravcomp="1">
        <joint name="arm/joint1"/>
        <geom size="0.06 0.085" pos="0 0 -0.085" quat="0 1 0 0" contype="0" mass="5"/>
        <body name="arm/link2" quat="0.707107 -0.707107 0 0" gravcomp="1">
          <joint name="arm/joint2" range="-1.7628 1.7628"/>
          <geom size="0.06 0.14" pos="0 -0.14 0" quat="0.707107 -0.707107 0 0" mass="2"/>
          <body name="arm/link3" pos="0 -0.316 0" quat="0.707107 0.707107 0 0" gravcomp="1">
            <joint name="arm/joint3"/>
            <geom size="0.056 0.0458428" pos="0.04125 0 -0.02" quat="0.530908 0 -0.847429 0" rgba="0.3 0.31 0.34 1" mass="2"/>
            <body name="arm/link4" pos="0.0825 0 0" quat="0.707107 0.707107 0 0" gravcomp="1">
              <joint name="arm/joint4" range="-3.0718 -0.0698"/>
              <geom size="0.055 0.0610456" pos="-0.04125 0.045 0" quat="0.707107 0.521247 0.477809 0" mass="3.5"/>
              <body name="arm/link5" pos="-0.0825 0.384 0" quat="0.707107 -0.707107 0 0" gravcomp="1">
                <joint name="arm/joint5" class="arm/panda_wrist"/>
                <geom size="0.048 0.135" pos="0 0 -0.135" quat="0 1 0 0" mass="1.3"/>
                <body name="arm/link6" quat="0.707107 0.707107 0 0" gravcomp="1">
                  <joint name="arm/joint6" class="arm/panda_wrist" range="-0.0175 3.7525"/>
                  <geom size="0.046 0.044" pos="0.044 0 0" quat="0.707107 0 -0.707107 0" rgba="0.3 0.31 0.34 1" mass="1.7"/>
                  <body name="arm/link7" pos="0.088 0 0" quat="0.707107 0.707107 0 0" gravcomp="1">
                    <joint name="arm/joint7" class="arm/panda_wrist"/>
                    <geom size="0.042 0.0485" pos="0 0 0.0585" quat="0 1 0 0" type="cylinder" mass="0.7"/>
                    <body name="arm/hand" pos="0 0 0.107" quat="0.92388 0 0 -0.382683" gravcomp="1">
                      <geom size="0.028 0.1 0.032" pos="0 0 0.032" type="box" mass="0.7"/>
                      <body name="arm/tool" pos="0 0 0.1034">
                        <camera name="wrist" quat="0.151332 0.683577 0.690604 0.18135" pos="0.0660488 0.00411542 -0.0479317" fovy="82.9747"/>
                      </body>
                      <body name="arm/left_finger" childclass="arm/panda_finger" pos="0 0 0.0584" gravcomp="1">
                        <joint name="arm/left_finger"/>
                        <geom pos="0 0.006 0.027"/>
                      </body>
                      <body name="arm/right_finger" childclass="arm/panda_finger" pos="0 0 0.0584" quat="0 0 0 1" gravcomp="1">
                        <joint name="arm/right_finger"/>
                        <geom pos="0 0.006 0.027"/>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="block" pos="0.4097 0.1747 0.0217686" quat="0.969036 0 0 0.246919">
      <joint name="block" type="free"/>
      <geom quat="1 0 0 0" type="mesh" conaffinity="3" group="3" mass="0.035" mesh="block/0"/>
      <geom quat="1 0 0 0" type="mesh" contype="0" conaffinity="0" rgba="1 1 1 1" mass="0" material="block/skin" mesh="block/skin"/>
    </body>
    <body name="jar" pos="0.5996 0.1849 0.0263686" quat="0.979767 0 0 -0.200139">
      <joint name="jar" type="free"/>
      <geom quat="1 0 0 0" type="mesh" conaffinity="3" group="3" mass="0.03" mesh="jar/0"/>
      <geom type="mesh" contype="0" conaffinity="0" rgba="1 1 1 1" mass="0" material="jar/skin" mesh="jar/skin"/>
    </body>
    <body name="coaster" pos="0.4996 -0.2151 0.00636864" quat="0.956657 0 0 0.291218" mocap="true">
      <geom quat="1 0 0 0" type="mesh" conaffinity="3" group="3" mesh="coaster/0"/>
      <geom quat="1 0 0 0" type="mesh" contype="0" conaffinity="0" rgba="1 1 1 1" mass="0" material="coaster/skin" mesh="coaster/skin"/>
    </body>
    <body name="table" pos="0 0 0.000868635">
      <geom pos="-2.66454e-15 7.04731e-19 -2.11419e-18" quat="1 0 0 0" type="mesh" contype="0" conaffinity="0" rgba="1 1 1 1" mass="0" material="table/skin" mesh="table/skin"/>
    </body>
  </worldbody>

  <equality>
    <joint joint1="arm/left_finger" joint2="arm/right_finger" solimp="0.98 0.995"/>
  </equality>

  <actuator>
    <general name="arm/joint1" class="arm/panda" joint="arm/joint1"/>
    <general name="arm/joint2" class="arm/panda" joint="arm/joint2"/>
    <general name="arm/joint3" class="arm/panda" joint="arm/joint3"/>
    <general name="arm/joint4" class="arm/panda" joint="arm/joint4"/>
    <general name="arm/joint5" class="arm/panda_wrist" joint="arm/joint5"/>
    <general name="arm/joint6" class="arm/panda_wrist" joint="arm/joint6"/>
    <general name="arm/joint7" class="arm/panda_wrist" joint="arm/joint7"/>
    <general name="arm/left_finger" class="arm/panda_finger" joint="arm/left_finger"/>
    <general name="arm/right_finger" class="arm/panda_finger" joint="arm/right_finger"/>
  </actuator>

  <sensor>
    <contact subtree1="arm/hand" body2="block" name="block"/>
    <contact subtree1="arm/hand" body2="jar" name="jar"/>
    <contact subtree1="arm/hand" body2="coaster" name="coaster"/>
  </sensor>
</mujoco>
