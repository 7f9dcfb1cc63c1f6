import importlib.util
import json

import cv2
import gymnasium
import numpy as np
import pytest
import torch

from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import Keep, roll_out
from algos.rollout.starts import Purpose, RoundRobin
from scripts import cli
from sims.env import HasExpert, HasViewer, NamedTask
from sims.gyms import keys
from sims.gyms.env import GymnasiumConfig
from sims.gyms.metaworld import MetaworldConfig
from sims.gyms.settings import CameraKey
from sims.gyms.single import narrow
from tests import gyms
from tests.commands import metrics, needed
from tests.conformance import conform
from vla.config import build
from vla.data.start import Start
from vla.errors import HoneError

DOT = "tests.gyms:Test/Dot-v0"
NEVER = ("run_on", "snapshots", "official_starts", "scenes")
"""The checks of what a Gymnasium environment has no way to offer."""
MODES = ("NextStep", "SameStep", "Disabled")


def make(id=DOT, **settings):
    return build(GymnasiumConfig, {"id": id, "num_envs": 2, **settings}).build(1)


def still(env, steps):
    return env.step(torch.zeros(env.num_envs, steps, env.spec.action_size))


def test_our_own_task_conforms_through_gymnasium():
    fields = {"tool_position": "[0:3]", "tool_quaternion": "[3:7]", "gripper_width": "[7]"}
    action = {"names": ["dx", "dy", "dz", "gripper"], "space": "end_effector", "relative": True}
    with make(
        "sims.gym:Hone/RedCubeOnYellowPlate-v0",
        state={name: {"key": f"obs.state{part}"} for name, part in fields.items()},
        action=action | {"frame": "base", "gripper": "high_opens"},
        expert="tests.gyms:tabletop_expert",
    ) as env:
        assert ([c.name for c in env.spec.cameras], env.max_steps) == (["front", "wrist"], 48)
        assert env.tasks[0].instruction == "put the red cube on the yellow plate"
        conform(env, NEVER)


def test_an_id_is_enough(capsys):
    with make() as env:
        assert list(map(str, env.spec.cameras)) == ["top (16x24)"]
        assert [(f.name, f.size) for f in env.spec.state] == [("arm_clock", 1), ("arm_place", 2)]
        assert (env.spec.control_hz, env.max_steps) == (5, gyms.LIMIT)
        assert env.tasks == [NamedTask("Test/Dot-v0", "Test/Dot-v0")]
        assert not isinstance(env, HasExpert | HasViewer)
    assert capsys.readouterr().err.endswith("  left out     none\n")
    with make("Pendulum") as env:
        assert (env.spec.state_size, env.spec.action.high, env.max_steps) == (3, (2.0,), 200)
    assert "reports no success" in capsys.readouterr().err


def truth(seed, expert):
    """The episode in the bare environment: observations, rewards, and how it ended."""
    env = gymnasium.make("Test/Dot-v0")
    seen, rewards, terminated, truncated = [env.reset(seed=seed)[0]], [], False, False
    while not (terminated or truncated):
        action = (-seen[-1]["arm"]["place"] * expert).clip(-0.3, 0.3)
        observation, reward, terminated, truncated, info = env.step(action)
        seen.append(observation)
        rewards.append(reward)
    return seen, rewards, terminated, info


def require_true_episodes(env):
    for expert in (True, False, True):
        for task in env.tasks:
            env.reset([Start(task.name, seed := 2**61 + expert)])
            seen, rewards, terminated, info = truth(seed, expert)
            for reward, observation in zip(rewards, seen[1:], strict=True):
                step, now = env.step(env.expert()[:, None] * expert), env.observe()
                assert step.reward.item() == np.float32(reward), task
                assert now.state[0].tolist() == [*np.r_[*sorted_arm(observation)]], task
                np.testing.assert_array_equal(now.images["top"][0], observation["top"], task.name)
            ending = step.success.item(), step.terminated.item(), step.truncated.item()
            assert ending == (expert, terminated, not terminated), task
            np.testing.assert_array_equal(env.privileged()[0], np.float32(info["truth"]["gap"]))


def sorted_arm(observation):
    return observation["arm"]["clock"], observation["arm"]["place"]


@pytest.mark.parametrize("key", ["obs.top", "render"])
def test_every_auto_reset_mode_gives_the_bare_environments_episodes(key):
    seen = {"cameras": {"top": {"key": key}}, "privileged": ["info.truth"], "num_envs": 1}
    seen["expert"] = "tests.gyms:expert"
    observed = key != "render"
    singles = ["Dot", "Autoreset", *["SameStep"] * observed]
    tasks = [{"id": f"tests.gyms:Test/{name}-v0"} for name in singles]
    tasks += [
        {"id": "tests.gyms:Test/Native-v0", "name": mode, "kwargs": {"mode": mode}}
        for mode in MODES
        if observed or mode != "SameStep"
    ]
    with make(tasks=tasks, **seen) as env:
        require_true_episodes(env)

    tasks = [
        {
            "name": f"{how} {mode}",
            "kwargs": {"vectorization_mode": how, "vector_kwargs": {"autoreset_mode": mode}},
        }
        for how in ("sync", "async")
        for mode in MODES
        if observed or (how, mode) != ("async", "SameStep")
    ]
    with make(tasks=tasks, vector=True, **seen) as env:
        require_true_episodes(env)


def test_keys_map_a_suite_of_tasks():
    with make(
        tasks=[{"name": "middle"}, {"name": "corner", "kwargs": {"goal": -0.5}, "max_steps": 14}],
        cameras={"eye": {"key": "render", "flip": "both", "channels": "bgr"}},
        image_size=8,
        state={"y": {"key": "obs.arm.place[-1]", "unit": "m"}, "all": {"key": "obs.arm"}},
        instruction="info.words",
        success="truncated",
        reward="success",
        control_hz=2,
        film=True,
    ) as env:
        assert list(map(str, env.spec.state)) == ["y[1] in m", "all[3] in unknown"]
        env.reset([Start("corner", 0), Start("middle", 0)])
        seen = env.observe()
        assert seen.instructions == ["go to -0.5", "go to 0.0"]
        assert torch.equal(seen.state[:, 0], seen.state[:, 3])
        frame = seen.images["eye"][0]
        assert frame[-1, :, 1].all()
        assert frame[:, -1, 0].all()
        assert torch.equal(env.view(torch.tensor([True, False]), 8)[0], frame)
        step = still(env, 20)
        assert step.ran.sum(1).tolist() == [14, gyms.LIMIT]
        assert torch.equal(step.success, step.truncated)
        assert step.reward.sum(1).tolist() == [1, 1]


def test_success_by_a_late_key_or_by_the_return():
    starts = [Start("Test/Dot-v0", seed) for seed in range(6)]
    with make(kwargs={"late": True}, expert="tests.gyms:expert") as env:
        outcome = roll_out(env, ExpertActor(env), starts).outcome
    assert outcome["success"].all()
    returns = outcome["rewards"].sum(1)
    with make(min_return=(enough := returns.mean().item()), expert="tests.gyms:expert") as env:
        assert torch.equal(
            roll_out(env, ExpertActor(env), starts).outcome["success"], returns >= enough
        )


def test_envs_that_use_numpys_global_generator_do_not_disturb_each_other():
    starts = [Start("Test/Dot-v0", 2**62 - seed) for seed in (1, 2, 1)]
    with make(kwargs={"legacy": True}, num_envs=3, expert="tests.gyms:expert") as env:
        first, other, same = roll_out(env, ExpertActor(env), starts, Keep(frames="all")).episodes()
    np.testing.assert_array_equal(first.states, same.states)
    assert not np.array_equal(first.states[0], other.states[0])


def test_narrow_seeds_keep_purposes_apart():
    for purpose in Purpose:
        seeds = {narrow(s.seed) for s in RoundRobin([NamedTask("a", "a")], purpose, 7).pick(0, 200)}
        assert (len(seeds), {seed >> 28 for seed in seeds}) == (200, {purpose})


def test_mujoco_envs_in_one_worker_each_draw_their_own_scene():
    """Also when one of them goes through so many tasks that renderers are closed."""
    needed(importlib.util.find_spec("imageio"), "imageio, which Gymnasium's MuJoCo envs import")
    tasks = [{"name": str(i), "kwargs": {"width": 24 + i, "height": 24}} for i in range(6)]
    settings = {"image_size": 24, "cameras": {"eye": {}}, "max_steps": 2, "renderer": "own"}
    with make("Reacher-v5", tasks=tasks, **settings) as env:
        env.reset([Start("0", 1), Start("0", 2)])
        frames = env.observe().images["eye"]
        assert not torch.equal(*frames)
        for task in "123450":
            env.reset([Start(task, 2)], torch.tensor([False, True]))
            assert torch.equal(env.observe().images["eye"][0], frames[0])
        assert torch.equal(env.observe().images["eye"], frames)
        assert env.pool.replaced == 0


def test_images_of_any_layout():
    rgb = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
    rgba = np.dstack([rgb, rgb[..., :1]])
    for given in (rgb, rgba, rgb.transpose(2, 0, 1), rgb / 255):
        np.testing.assert_array_equal(keys.to_rgb(given, CameraKey(), None), rgb)
    assert (keys.to_rgb(rgb[..., 0], CameraKey(), None) == rgb[..., :1]).all()
    assert (keys.to_rgb(rgb, CameraKey(flip="vertical"), None) == rgb[::-1]).all()
    small = cv2.resize(rgb, (16, 16), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(keys.to_rgb(rgb, CameraKey(), 16).astype(int), small, atol=1)
    with pytest.raises(HoneError, match="must be one image"):
        keys.to_rgb(rgb.astype(float), CameraKey(), None)


KEYS = r"Its keys: obs.arm.place\[2\], obs.arm.clock\[1\], obs.top\[16, 24, 3\], info.is_success,"
RENDERS = {"cameras": {"eye": {}}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"id": None}, "sim.id=Pendulum-v1"),
        ({"id": "Pendulm-v1"}, "Did you mean 'Pendulum-v1'"),
        ({"id": "nowhere:Thing-v0"}, "cannot import 'nowhere'"),
        ({"id": "CartPole-v1"}, r"Discrete\(2\)"),
        ({"id": "tests.gyms:Test/Endless-v0"}, "sim.max_steps"),
        (
            {"id": "tests.gyms:Test/Native-v0", "kwargs": {"mode": "Disabled", "always": 3}},
            "3 envs",
        ),
        ({"id": "tests.gyms:Test/Native-v0", "kwargs": {"mode": "SameStep"}} | RENDERS, "last fr"),
        ({"id": "tests.gyms:Test/SameStep-v0"} | RENDERS, "last frame"),
        ({"kwargs": {"colour": 1}}, "cannot make .* 'colour'"),
        ({"state": {"arm": {"key": "obs.leg"}}}, f"sim.state.arm: .* 'obs.leg'. {KEYS}"),
        ({"state": {"arm": {"key": "obs.arm[1:9]"}}}, "which has 3 numbers"),
        ({"cameras": {"eye": {"key": "obs.side"}}}, f"sim.cameras.eye: .* {KEYS}"),
        ({"success": "info.won"}, f"sim.success: .* {KEYS}"),
        ({"action": {"names": ["dx"]}}, "needs 2 entries"),
        ({"expert": "tests.gyms:export"}, "Did you mean 'expert'"),
        ({"tasks": [{}, {}]}, "a name of its own"),
        ({"tasks": [{}, {"id": "Pendulum-v1"}]}, "must have the same"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(settings, words):
    with pytest.raises(HoneError, match=words):
        make(**settings)


@pytest.mark.slow
@pytest.mark.long
def test_ppo_learns_from_nothing_and_the_other_commands_follow(tmp_path, capsys):
    def call(*arguments):
        assert cli.main([*arguments, "cluster.threads=1", "cluster.device=cpu"]) == 0
        return json.loads(capsys.readouterr().out)

    run, sim = tmp_path / "run", ("sim=gymnasium", f"sim.id={DOT}", "sim.cameras={}")
    summary = call("train-sim", *sim, "algo.iterations=30", "algo.epochs=3", f"out={run}")
    assert summary["before"]["success"] < 0.1 < 0.8 < summary["after"]["success"]
    assert {row["stage"] for row in metrics(run)} == {"rl"}
    again = call("evaluate", f"checkpoint={run}", "episodes=100", f"out={tmp_path / 'again'}")
    assert again["success"] == summary["after"]["success"]
    call("collect", f"checkpoint={run}", "episodes=2", f"out={tmp_path / 'episodes'}")
    assert len(list(tmp_path.glob("episodes/episodes/*"))) == 2


@pytest.mark.parametrize("otherwise", [{}, {"is_success": None}])
def test_a_success_counts_though_failure_is_never_reported(otherwise):
    with make(kwargs={"shy": otherwise}, success="info.is_success") as env:
        env.reset([Start(env.tasks[0].name, seed) for seed in range(2)])
        steps = [env.step(-env.observe().state[:, None, 1:]) for _ in range(5)]
    assert sum(step.success.sum() for step in steps) == 2


def test_each_way_to_give_a_time_limit_holds():
    tasks = [
        {"name": "a", "kwargs": {"max_episode_steps": 210}},
        {"name": "b", "kwargs": {"max_episode_steps": 10}, "max_steps": 30},
    ]
    with make("Pendulum-v1", tasks=tasks) as env:
        env.reset([Start("a", 0), Start("b", 0)])
        assert still(env, 220).ran.sum(1).tolist() == [210, 30]


def test_success_cannot_be_the_reward_where_there_is_none():
    with pytest.raises(HoneError, match="reports no success"):
        make("Pendulum-v1", reward="success")


def test_a_space_may_stand_before_a_suite_of_meta_worlds():
    assert len(MetaworldConfig(suite="hammer-v3, MT10")._named_tasks()) == 11
