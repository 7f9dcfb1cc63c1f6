<!-- A Franka Panda and its hand, in capsules and boxes.

     Link frames follow Franka's published modified Denavit-Hartenberg table, and the joint ranges
     and torques its published limits. Masses are rounded, and inertias come from the shapes.
     Gravity is compensated, as it is by the real arm's controller.

     The arm collides with the table and with objects, but not with itself. -->
<mujoco model="panda">
  <compiler angle="radian" autolimits="true"/>

  <default>
    <default class="panda">
      <joint axis="0 0 1" armature="0.6" damping="1" range="-2.8973 2.8973"/>
      <geom type="capsule" rgba="0.82 0.84 0.87 1" contype="2" conaffinity="0"/>
      <!-- A saturated servo is integrated explicitly, so a much higher kv would chatter. -->
      <position kp="4000" kv="110" forcerange="-87 87"/>
      <default class="panda_wrist">
        <joint armature="0.2"/>
        <position kp="700" kv="18" forcerange="-12 12"/>
      </default>
      <default class="panda_finger">
        <!-- 20 N against this damping is the published top speed of 0.2 m/s. -->
        <joint type="slide" axis="0 1 0" range="0 0.04" armature="0.5" damping="100"/>
        <geom type="box" size="0.01 0.006 0.027" pos="0 0.006 0.027" mass="0.03"
              rgba="0.13 0.13 0.15 1" friction="1.2" priority="1"/>
        <position kp="2000" kv="0" forcerange="-20 20"/>
      </default>
    </default>
  </default>

  <worldbody>
    <body name="link0" childclass="panda">
      <geom type="cylinder" size="0.085 0.07" pos="-0.02 0 0.07" contype="0"/>
      <body name="link1" pos="0 0 0.333" gravcomp="1">
        <joint name="joint1"/>
        <geom size="0.06" fromto="0 0 -0.17 0 0 0" mass="5" contype="0"/>
        <body name="link2" quat="1 -1 0 0" gravcomp="1">
          <joint name="joint2" range="-1.7628 1.7628"/>
          <geom size="0.06" fromto="0 0 0 0 -0.28 0" mass="2"/>
          <body name="link3" pos="0 -0.316 0" quat="1 1 0 0" gravcomp="1">
            <joint name="joint3"/>
            <geom size="0.056" fromto="0 0 -0.04 0.0825 0 0" mass="2" rgba="0.3 0.31 0.34 1"/>
            <body name="link4" pos="0.0825 0 0" quat="1 1 0 0" gravcomp="1">
              <joint name="joint4" range="-3.0718 -0.0698"/>
              <geom size="0.055" fromto="0 0 0 -0.0825 0.09 0" mass="3.5"/>
              <body name="link5" pos="-0.0825 0.384 0" quat="1 -1 0 0" gravcomp="1">
                <joint name="joint5" class="panda_wrist"/>
                <geom size="0.048" fromto="0 0 -0.27 0 0 0" mass="1.3"/>
                <body name="link6" quat="1 1 0 0" gravcomp="1">
                  <joint name="joint6" class="panda_wrist" range="-0.0175 3.7525"/>
                  <geom size="0.046" fromto="0 0 0 0.088 0 0" mass="1.7" rgba="0.3 0.31 0.34 1"/>
                  <body name="link7" pos="0.088 0 0" quat="1 1 0 0" gravcomp="1">
                    <joint name="joint7" class="panda_wrist"/>
                    <geom type="cylinder" size="0.042" fromto="0 0 0.01 0 0 0.107" mass="0.7"/>
                    <!-- The flange, turned by -45 degrees. -->
                    <body name="hand" pos="0 0 0.107" euler="0 0 -0.7853981634" gravcomp="1">
                      <geom type="box" size="0.028 0.1 0.032" pos="0 0 0.032" mass="0.7"/>
                      <camera name="wrist" pos="0.06 0 0.05" xyaxes="0 1 0 0.906 0 0.423"
                              fovy="100"/>
                      <body name="tool" pos="0 0 0.1034"/>
                      <body name="left_finger" pos="0 0 0.0584" childclass="panda_finger"
                            gravcomp="1">
                        <joint name="left_finger"/>
                        <geom/>
                      </body>
                      <body name="right_finger" pos="0 0 0.0584" quat="0 0 0 1"
                            childclass="panda_finger" gravcomp="1">
                        <joint name="right_finger"/>
                        <geom/>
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
  </worldbody>

  <!-- One motor drives both fingers of the real hand. -->
  <equality>
    <joint joint1="left_finger" joint2="right_finger" solimp="0.98 0.995 0.001"/>
  </equality>

  <actuator>
    <position name="joint1" joint="joint1" class="panda"/>
    <position name="joint2" joint="joint2" class="panda"/>
    <position name="joint3" joint="joint3" class="panda"/>
    <position name="joint4" joint="joint4" class="panda"/>
    <position name="joint5" joint="joint5" class="panda_wrist"/>
    <position name="joint6" joint="joint6" class="panda_wrist"/>
    <position name="joint7" joint="joint7" class="panda_wrist"/>
    <position name="left_finger" joint="left_finger" class="panda_finger"/>
    <position name="right_finger" joint="right_finger" class="panda_finger"/>
  </actuator>
</mujoco>
