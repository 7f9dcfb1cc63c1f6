"""A user's own Gymnasium environments. Workers import this module, so it leaves out torch."""

import itertools
import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

LIMIT = 10
_STEPS = itertools.count(1)


class Dot(gymnasium.Env):
    """A red dot that must reach the middle. Its picture has a green top row and a blue left edge.

    The 200th step of each process fails, in the next way that the file `trap` lists.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    action_space = spaces.Box(-0.3, 0.3, (2,))

    def __init__(self, render_mode=None, trap=None, goal=0.0, legacy=False, late=False, shy=None):
        self.render_mode, self.trap, self.goal = render_mode, trap and Path(trap), goal
        self.legacy, self.late, self.shy = legacy, late, shy
        arm = spaces.Dict(place=spaces.Box(-2, 2, (2,)), clock=spaces.Box(0, np.inf, (1,)))
        self.observation_space = spaces.Dict(arm=arm, top=spaces.Box(0, 255, (16, 24, 3), np.uint8))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.legacy:
            np.random.seed(seed)
        self.chance = np.random if self.legacy else self.np_random
        self.place, self.clock = self.chance.uniform(0.5, 0.9, 2), 0
        return self.observe(), self.tell(False, False)

    def step(self, action):
        if next(_STEPS) == 200 and self.trap and (ways := self.trap.read_text().split()):
            how = ways[0]
            self.trap.write_text(" ".join(ways[1:]))
            if how == "raise":
                raise RuntimeError("the solver gave up")
            os.kill(os.getpid(), signal.Signals[how])
        self.place = (self.place + action + self.chance.normal(0, 0.01, 2)).clip(-1, 1)
        self.clock += 1
        gap = np.abs(self.place - self.goal).max()
        there = bool(gap < 0.1)
        return self.observe(), -gap, there, False, self.tell(there, there or self.clock == LIMIT)

    def tell(self, there, last):
        verdict = {"is_success": there} if last or not self.late else {}
        if self.shy is not None and not there:
            verdict = self.shy
        return {**verdict, "words": f"go to {self.goal}", "truth": {"gap": self.goal - self.place}}

    def observe(self):
        arm = {"place": self.place.astype(np.float32), "clock": np.float32([self.clock])}
        return {"arm": arm, "top": self.render()}

    def render(self):
        frame = np.zeros((16, 24, 3), np.uint8)
        frame[0, :, 1], frame[:, 0, 2] = 255, 255
        row, column = (8 + 6 * self.place).round().astype(int)
        frame[row, column, 0] = 255
        return frame


class SameStep(gymnasium.Wrapper):
    """Resets as the AutoResetWrapper of Gymnasium 0.29 did."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            final = {"final_observation": observation, "final_info": info}
            observation, info = self.env.reset()
            info |= final
        return observation, reward, terminated, truncated, info


class Native(VectorEnv):
    """A vector entry point of its own, whose envs cannot be reached."""

    def __init__(self, num_envs, mode, always=None, **options):
        self.num_envs = always or num_envs
        makers = [lambda: gymnasium.make("Test/Dot-v0", **options)] * self.num_envs
        inner = SyncVectorEnv(makers, autoreset_mode=mode)
        for name in ("action_space", "observation_space"):
            setattr(self, name, getattr(inner, name))
            setattr(self, f"single_{name}", getattr(inner, f"single_{name}"))
        self.metadata = {**Dot.metadata, "autoreset_mode": AutoresetMode(mode)}
        self.reset, self.step, self.render = inner.reset, inner.step, inner.render


def expert(env):
    def act(observation):
        observation["arm"]["place"] *= -1  # In place, as some of Meta-World's do.
        return observation["arm"]["place"]

    return act


def tabletop_expert(env):
    return lambda _: env.unwrapped.sim.expert()[0].numpy()


def wrapped(wrapper):
    return lambda **options: wrapper(gymnasium.wrappers.TimeLimit(Dot(**options), LIMIT))


gymnasium.register("Test/Dot-v0", Dot, max_episode_steps=LIMIT)
gymnasium.register("Test/Endless-v0", Dot)
gymnasium.register("Test/Native-v0", vector_entry_point=Native)
for name, wrapper in (("Autoreset", gymnasium.wrappers.Autoreset), ("SameStep", SameStep)):
    gymnasium.register(f"Test/{name}-v0", wrapped(wrapper))
gymnasium.register(
    "Test/Stacked-v0", wrapped(lambda env: gymnasium.wrappers.FrameStackObservation(env, 4))
)
