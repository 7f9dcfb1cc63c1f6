"""A Gymnasium environment that draws with `mujoco.Renderer`, as gym-hil and OGBench do."""

import gymnasium
import mujoco
import numpy as np
from mujoco import Renderer

XML = """<mujoco><worldbody>
    <light directional="true" dir="-.5 0 -1" castshadow="false"/>
    <camera name="top" pos="0 0 1.5"/>
    <geom type="plane" size="1 1 .05"/><site name="a" pos="0 .3 .1"/>
    <body pos="0 0 .2"><joint type="slide" axis="1 0 0"/><site name="b"/>
        <geom size=".15" rgba="{red} 0 1 1"/></body></worldbody>{more}</mujoco>"""
TENDON = '<tendon><spatial><site site="a"/><site site="b"/></spatial></tendon>'


class Ball(gymnasium.Env):
    """It compiles another model at each reset, with a ball that is purple for odd seeds."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None, tendon=False, depth=False, crop=False):
        self.render_mode, self._tendon, self._depth, self._crop = render_mode, tendon, depth, crop
        self.observation_space = gymnasium.spaces.Dict(
            pixels=gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8),
            numbers=gymnasium.spaces.Box(-9, 9, (2,)),
        )

    def reset(self, *, seed=None, options=None):
        xml = XML.format(red=seed % 2, more=TENDON * self._tendon)
        self._model = mujoco.MjModel.from_xml_string(xml)
        self._model.vis.quality.shadowsize = 0
        self._data = mujoco.MjData(self._model)
        if hasattr(self, "_renderer"):
            self._renderer.close()
        self._renderer = Renderer(self._model, 32, 32)
        return self.step(np.zeros(1))[0], {}

    def step(self, action):
        self._data.qpos += 0.3 * action
        mujoco.mj_forward(self._model, self._data)
        renderer, depth = self._renderer, 0.0
        renderer.update_scene(self._data, "top")
        pixels = renderer.render()
        if self._depth:
            renderer.enable_depth_rendering()
            depth = renderer.render()[0, 0]
            renderer.disable_depth_rendering()
        has_context = vars(vars(renderer).get("_own") or renderer).get("_gl_context") is not None
        numbers = np.float32([has_context, depth])
        return {"pixels": pixels, "numbers": numbers}, 0.0, False, False, {"success": False}

    def render(self):
        self._renderer.update_scene(self._data, "top")
        frame = self._renderer.render()
        return frame[:16, :16] if self._crop else frame


gymnasium.register("Test/Ball-v0", Ball, max_episode_steps=3)
