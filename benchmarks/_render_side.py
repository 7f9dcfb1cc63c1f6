"""One simulator of benchmarks/render.py, in its own Python.

Two copies run the same episodes. The fast one draws at each decision, and the other at every
fifth of those, with and without its shadows and reflections.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import mujoco
import numpy as np

from sims.gyms.frames import RendererState

CHUNK, EVERY = 4, 5
SIDES: tuple[Literal["fast", "own"], ...] = ("fast", "own")
TASKS = ("pick-place-v3", "door-open-v3", "shelf-place-v3", "soccer-v3")
EFFECTS = [int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]


class Decision(NamedTuple):
    fast: Callable[[], Any]
    own: Callable[[], Any]
    scene: Any
    """The MjvScene of `own`."""
    is_new: bool
    """Whether no frame of this model has been drawn yet."""


def gym_steps(make: Callable[[], Any], expert: Any, seeds: range, steps: int) -> Iterator[Decision]:
    envs = []
    for side in SIDES:
        RendererState(side).install()
        envs.append(env := make())
        env.reset(seed=0)
        if side == "fast":
            yield Decision(env.render, env.render, None, is_new=True)
        env.render()
    core = envs[1].unwrapped
    viewer = core.mujoco_renderer.viewer if hasattr(core, "mujoco_renderer") else None
    scene = viewer.scn if viewer else core._viewer.scene
    for seed in seeds:
        for env in envs:
            np.random.seed(seed)
            observation, _ = env.reset(seed=seed)
        act = expert(envs[0])
        for step in range(steps):
            if step % CHUNK == 0:
                yield Decision(envs[0].render, envs[1].render, scene, is_new=False)
            action = np.float32(act(observation))
            observation, _, ended, *_ = [env.step(action) for env in envs][-1]
            if ended:
                break


def metaworld(episodes: int) -> Iterator[Decision]:
    """The camera and the size of `experiment=mt50`."""
    from sims.gyms.sawyer import SeededMetaWorld, expert

    options: dict[str, Any] = {"render_mode": "rgb_array", "width": 96, "height": 96}
    options |= {"camera_name": "corner2", "camera_positions": {"corner2": [0.75, 0.075, 0.7]}}
    for seed in range(episodes):
        task = TASKS[seed % len(TASKS)]
        yield from gym_steps(
            lambda: SeededMetaWorld(task, **options),  # noqa: B023
            expert,
            range(seed, seed + 1),
            80,
        )


def gym_hil(episodes: int) -> Iterator[Decision]:
    """Its own two cameras, front and wrist, of 128 pixels."""
    import gymnasium

    from sims.gyms.gym_hil_panda import expert

    options: dict[str, Any] = {"random_block_position": True, "reset_delay_seconds": 0}
    yield from gym_steps(
        lambda: gymnasium.make("gym_hil/PandaPickCube-v0", **options), expert, range(episodes), 60
    )


def libero(episodes: int, assets: str) -> Iterator[Decision]:
    """Both cameras at 128 pixels, in Spatial. Its own frames are LIBERO's, pixel for pixel."""
    from sims.libero.driver import LiberoDriver
    from vla.data.start import Start

    settings: dict[str, Any] = {"assets": assets, "suite": "libero_spatial", "tasks": [0]}
    settings |= {"cameras": ["agentview", "eye_in_hand"], "size": 128, "state": []}
    settings |= {"max_steps": 220, "settle_steps": 10, "official_seed": 0, "spare_scenes": 1}
    driver = LiberoDriver(renderer="fast", **settings)
    task, cameras = driver.describe().tasks[0].name, driver._fast

    def render(fast: Any) -> Any:
        driver._fast = fast
        return list(driver.render().values())

    for seed in range(episodes):
        driver.reset(Start(task, seed))
        decision = Decision(lambda: render(cameras), lambda: render(None), None, is_new=seed == 0)
        if decision.is_new:
            yield decision
            render(None)
        action = np.random.default_rng(seed).uniform(-0.3, 0.3, 7).astype(np.float32)
        for _ in range(EVERY):
            yield decision._replace(scene=driver._episode.scene._scene, is_new=False)
            for _ in range(CHUNK):
                driver.step(action)


def measure(decisions: Iterator[Decision]) -> dict[str, Any]:
    seconds: dict[str, list[float]] = {"first": [], "fast": [], "own": [], "plain": []}
    errors: dict[str, list[float]] = {"own": [], "plain": []}

    def timed(name: str, render: Callable[[], Any]) -> Any:
        began = time.process_time()
        frames = render()
        seconds[name].append(time.process_time() - began)
        return np.array(frames, float)

    for decision in decisions:
        ours = timed("first" if decision.is_new else "fast", decision.fast)
        if not decision.is_new and len(seconds["fast"]) % EVERY == 2:
            usual = decision.scene.flags.copy()
            for name in errors:
                decision.scene.flags[EFFECTS] = usual[EFFECTS] * (name == "own")
                errors[name].append(np.abs(ours - timed(name, decision.own)).mean())
            decision.scene.flags[:] = usual
    ms = {name: 1000 * float(np.mean(own)) for name, own in seconds.items()}
    return {
        "speedup": round(ms["own"] / ms["fast"], 1),
        "speedup_without_shadows": round(ms["plain"] / ms["fast"], 1),
        "fast_ms": round(ms["fast"], 2),
        "own_ms": round(ms["own"], 1),
        "error": round(float(np.mean(errors["own"])), 2),
        "error_without_shadows": round(float(np.mean(errors["plain"])), 2),
        "first_frame_seconds": round(seconds["first"][0], 2),
        "shape": ours.shape,
        "observations": {"fast": len(seconds["fast"]), "own": len(seconds["own"])},
    }


if __name__ == "__main__":
    sim, episodes, *more = sys.argv[1:]
    sims: dict[str, Any] = {"metaworld": metaworld, "gym_hil": gym_hil, "libero": libero}
    print(json.dumps(measure(sims[sim](int(episodes), *more))), flush=True)
    os._exit(0)  # Renderers are slow to tear down, and some crash.
