<!-- An SO-101 follower arm, in boxes.

     Link frames, joint ranges and the STS3215 servos' figures are those that The Robot Studio
     publishes for the new calibration. Masses are rounded, and inertias come from the shapes.

     It is loaded like anyone's model, as sim.arm.file, which adds its tool frame and camera. -->
<mujoco model="so101">
  <compiler angle="radian"/>

  <default>
    <joint axis="0 0 1" armature="0.028" damping="0.6" frictionloss="0.052"
           actuatorfrcrange="-2.94 2.94"/>
    <geom type="box" rgba="0.82 0.84 0.87 1"/>
    <default class="dark">
      <geom rgba="0.13 0.13 0.15 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base">
      <geom size="0.044 0.055 0.008" pos="0.021 0 0.008" mass="0.05"/>
      <geom size="0.04 0.024 0.026" pos="0.012 0 0.042" mass="0.1"/>
      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 1 0">
        <joint name="shoulder_pan" range="-1.91986 1.91986"/>
        <geom class="dark" size="0.03 0.022 0.032" pos="-0.018 0 -0.032" mass="0.1"/>
        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="1 -1 -1 -1">
          <joint name="shoulder_lift" range="-1.74533 1.74533"/>
          <geom size="0.07 0.012 0.03" pos="-0.058 0 0.019" mass="0.05"/>
          <geom class="dark" size="0.012 0.022 0.02" pos="-0.1126 -0.016 0.018" mass="0.055"/>
          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="1 0 0 1">
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <geom size="0.064 0.012 0.028" pos="-0.052 0 0.019" mass="0.05"/>
            <geom class="dark" size="0.022 0.013 0.02" pos="-0.122 0.005 0.018" mass="0.055"/>
            <body name="wrist" pos="-0.1349 0.0052 0" quat="1 0 0 -1">
              <joint name="wrist_flex" range="-1.65806 1.65806"/>
              <geom size="0.016 0.036 0.03" pos="0 -0.026 0.022" mass="0.08"/>
              <body name="gripper" pos="0 -0.0611 0.0181"
                    quat="0.0172091 -0.0172091 0.706897 0.706897">
                <joint name="wrist_roll" range="-2.74385 2.84121"/>
                <geom size="0.0325 0.022 0.018" pos="-0.0025 0 -0.018" mass="0.07"/>
                <!-- The fixed jaw. -->
                <geom class="dark" size="0.008 0.01 0.022" pos="-0.02 0 -0.058" mass="0.012"/>
                <geom class="dark" size="0.004 0.006 0.0125" pos="-0.0119 0 -0.0919" mass="0.005"/>
                <body name="jaw" pos="0.0202 0.0188 -0.0234" quat="1 1 0 0" childclass="dark">
                  <joint name="gripper" range="-0.17453 1.74533"/>
                  <geom size="0.007 0.031 0.009" pos="-0.0013 -0.029 0.0189" mass="0.008"/>
                  <geom size="0.004 0.011 0.006" pos="-0.0083 -0.071 0.0189" mass="0.004"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
