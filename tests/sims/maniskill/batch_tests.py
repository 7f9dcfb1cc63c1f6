"""The batched Env, which a GPU runs, on real scenes on the CPU. test_batch.py runs these."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from algos.rollout.starts import Purpose, RoundRobin
from sims.conformance.suite import check
from sims.env import HasExpert, HasScenes
from sims.maniskill.batch import BatchEnv, _seed_of
from sims.maniskill.env import ManiSkillConfig
from sims.maniskill.initialization import EpisodeInitializer
from vla.data.start import Start
from vla.errors import HoneError

OWN = {"imports": ("tests.maniskill_side",), "control_mode": "pd_ee_delta_pos"}
UP, DOWN = torch.tensor([[[0, 0, 0.1, 1]]]), torch.tensor([[[0, 0, -0.1, 1]]])


class SideBySide:
    """Real scenes of one env each, which all step whenever one does, as in a scene on a GPU."""

    def __init__(self, scenes):
        self.scenes, self.num_envs = scenes, len(scenes)

    def __getattr__(self, name):
        if name in ("state", "true_state", "save"):
            return lambda: torch.cat([getattr(scene, name)() for scene in self.scenes])
        return getattr(self.scenes[0], name)

    def reset(self, rows, seeds, exact):
        for row, seed in zip(rows, seeds, strict=True):
            self.scenes[row].reset([0], [seed])

    def step(self, actions):
        results = [s.step(a[None]) for s, a in zip(self.scenes, actions, strict=True)]
        return tuple(map(torch.cat, zip(*results, strict=True)))

    def restore(self, saved, mask):
        for row in mask.nonzero()[:, 0].tolist():
            self.scenes[row].restore(saved[row, None], mask[row, None])


class Unwatched(BatchEnv):
    """The conformance suite would try its viewer, and a process's first frame is slow."""

    view = None


def side_by_side(batch, count, **settings):
    scenes = SideBySide([batch(**settings).scene for _ in range(count)])
    return Unwatched(ManiSkillConfig(instruction="go on", **settings), scenes)


def test_a_batch_conforms_with_a_controller_that_remembers(batch):
    env = side_by_side(batch, 2, control_mode="pd_joint_target_delta_pos", max_steps=20)
    report = check(env)
    report.require()
    assert {"partial_reset", "faults", "freezing", "snapshots"} <= set(report.named("passed"))


def test_a_finished_env_is_put_back_while_its_neighbour_goes_on(batch):
    env = side_by_side(batch, 2, task="StayLow-v0", **OWN)
    env.reset([Start("StayLow-v0", 0)] * 2)
    step = env.step(torch.cat([UP, 0 * UP]).expand(-1, 5, -1))
    length = int(step.ran[0].sum())
    assert 1 < length < step.ran[1].sum() == 5
    tool = env.scene.scenes[0].task.agent.tcp.pose.p[0]
    torch.testing.assert_close(tool, step.state[0, length - 1, :3])
    torch.testing.assert_close(env.scene.true_state()[0], env.privileged()[0])


def test_an_episode_is_maniskills_own(batch):
    """Its seed, its negated rotation, its gripper, its dense reward and its observations."""
    env = batch(reward="dense")
    from mani_skill.utils.registration import make

    plain = make(
        "PickCube-v1",
        obs_mode="state_dict",
        control_mode="pd_ee_delta_pose",
        reward_mode="dense",
        render_backend="cpu",
    )
    plain.reset(seed=7)
    env.reset([Start("PickCube-v1", 7)])
    before = torch.get_rng_state()
    env.reset([Start("PickCube-v1", 7)])
    assert torch.equal(before, torch.get_rng_state())
    for command in 2 * torch.rand(6, 1, 7) - 1:
        action = command * torch.tensor([0.1] * 3 + [-0.1] * 3 + [0.5]) + 0.5 * torch.eye(7)[6]
        seen, reward, *_ = plain.step(command)
        step, extra = env.step(action[None]), seen["extra"]
        width = seen["agent"]["qpos"][:, -2:].sum(1, keepdim=True)
        state = [extra["tcp_pose"], width, extra["is_grasped"][:, None], extra["goal_pos"]]
        torch.testing.assert_close(step.state[0], torch.cat(state, 1), atol=1e-4, rtol=0)
        torch.testing.assert_close(step.reward[0], reward, atol=1e-4, rtol=0)


def test_info_rewards_are_the_changes_of_their_sum(batch):
    env = batch(
        info_rewards={"is_grasped": 0.1, "success * is_grasped": 1.0}, state=("is_grasped",)
    )
    outcome = roll_out(env, ExpertActor(env), [Start("PickCube-v1", 1)] * 2).outcome
    columns = outcome["length"], outcome["states"], outcome["rewards"]
    for length, states, rewards in zip(*columns, strict=True):
        expected = 0.1 * states[: length + 1, 0].diff()
        expected[-1] += 1
        torch.testing.assert_close(rewards[:length], expected)
        assert rewards.sum().item() == pytest.approx(1.1)


def test_a_binary_gripper_is_open_or_closed(batch):
    env, ends = batch(binary_gripper=True, state=("gripper_width",)), []
    for opening in (0.5, 0.51):
        env.reset([Start("PickCube-v1", 0)])
        step = env.step(opening * torch.eye(7)[6].expand(1, 10, 7))
        ends += [step.executed[0, -1, 6].item(), step.state[0, -1, 0].item()]
    assert ends == pytest.approx([0, 0, 1, 0.08], abs=2e-3)


def layouts(task, initializer, seeds, monkeypatch):
    """What the task's own code sets in each env of a batch, and how often it was called.

    A scene on the CPU holds one env, so its bodies only take note of what they are given.
    """
    from mani_skill.envs.utils.randomization.batched_rng import BatchedRNG
    from mani_skill.utils.structs import Actor, Articulation, Pose

    given, calls = {}, []

    def note(body, value):
        value = Pose.create(value).raw_pose if hasattr(value, "q") else torch.as_tensor(value)
        rows = task.scene._reset_mask.nonzero()[:, 0].tolist()
        for row, own in zip(rows, value.expand(len(rows), -1), strict=True):
            given[row, body.name, len(own)] = own.float()

    def initialize(rows):
        calls.append(len(rows))
        type(task).__bases__[1]._initialize_episode(task, rows, {})

    with monkeypatch.context() as patch:
        for kind in (Actor, Articulation):
            patch.setattr(kind, "set_pose", note)
        patch.setattr(task.agent, "reset", partial(note, task.agent.robot))
        patch.setattr(task, "num_envs", 64)
        patch.setattr(task, "_episode_seed", [0] * 64)
        patch.setattr(task, "_batched_episode_rng", BatchedRNG.from_seeds(range(64)))
        initializer(task, initialize, seeds)
    return given, calls


@pytest.mark.parametrize(
    ("name", "batches"),
    [("PickCube-v1", True), ("PushCube-v1", True), ("StackCube-v1", False), ("Jolted-v0", False)],
)
def test_a_batch_begins_in_one_call_as_each_seed_does_alone(batch, monkeypatch, name, batches):
    """StackCube samples by rejection, and Jolted draws in a way that is not followed."""
    task, seeds = batch(task=name, **OWN).scene.task, [(row, 7 * row) for row in range(1, 64)]
    alone, together = EpisodeInitializer(), EpisodeInitializer()
    alone.batches = False
    expected, _ = layouts(task, alone, seeds, monkeypatch)
    found, _ = layouts(task, together, seeds, monkeypatch)
    assert len({tuple(value.tolist()) for value in expected.values()}) > 2 * len(seeds)
    torch.testing.assert_close(found, expected)
    found, calls = layouts(task, together, seeds[::3], monkeypatch)
    torch.testing.assert_close(found, {key: expected[key] for key in found})
    assert calls == ([21] if batches else [1] * 21)


def test_a_long_turn_is_reported_as_shortened(batch):
    env = batch()
    env.reset([Start("PickCube-v1", 0)])
    executed = env.step(torch.tensor([[[0.3, 0, 0, 0.1, -0.1, 0, 1]]])).executed[0, 0]
    torch.testing.assert_close(executed, torch.tensor([0.1, 0, 0, 0.005**0.5, -(0.005**0.5), 0, 1]))


@pytest.mark.parametrize("task", ["PickCube-v1", "PushCube-v1"])
def test_the_experts_succeed_and_leave_nothing_to_the_next_episode(batch, task):
    env = batch(task=task, exact=True)
    starts = held_out(env.tasks, 5, 0)
    outcome = roll_out(env, ExpertActor(env), [*starts, starts[0]]).outcome
    assert outcome["success"].all()
    assert outcome["rewards"].sum(1).tolist() == [1] * 6
    assert torch.equal(outcome["states"][0], outcome["states"][-1])


def test_pick_cube_gives_the_policy_its_goal_and_keeps_the_cube_privileged(batch):
    env = batch()
    env.reset([Start("PickCube-v1", 3)])
    task, state = env.scene.task, env.observe().state
    torch.testing.assert_close(state[:, -3:], task.goal_site.pose.p)
    torch.testing.assert_close(env.privileged()[:, 41:48], task.cube.pose.raw_pose)
    mapping = env.mapping()
    assert mapping["state"].endswith("gripper_width (1), is_grasped (1), goal_pos (3)")
    assert mapping["left out"] == "base_camera, joint_positions, joint_velocities"


def test_the_last_episodes_grasp_is_not_seen_in_the_next(batch):
    env = batch(state=("is_grasped",))
    for _ in range(2):
        outcome = roll_out(env, ExpertActor(env), [Start("PickCube-v1", 1)]).outcome
        assert outcome["states"][0, [0, outcome["length"].item()], 0].tolist() == [0, 1]


def test_a_snapshot_keeps_its_grasp(batch):
    env = batch(state=("is_grasped",))
    env.reset([start := Start("PickCube-v1", 1)])
    while not env.step(env.expert()[:, None]).state.item():
        pass
    resumed = replace(start, seed=2, snapshot=env.snapshots()[0])
    outcome = roll_out(env, ExpertActor(env), [resumed]).outcome
    assert outcome["success"].item()
    assert outcome["states"][0, : outcome["length"][0] + 1].all()


def test_a_task_that_rebuilds_its_scene_follows_the_seed(batch):
    env, looks = batch(task="PegInsertionSide-v1"), []
    assert not isinstance(env, HasExpert | HasScenes)
    env.reset([Start("PegInsertionSide-v1", 2**40)])
    looks, snapshot = [env.privileged()], env.snapshots()[0]
    for own in (None, snapshot):
        env.reset([Start("PegInsertionSide-v1", 1, snapshot=own)])
        looks.append(env.privileged())
    assert not torch.allclose(looks[0], looks[1])
    torch.testing.assert_close(looks[0], looks[2])


def test_a_users_task_has_its_own_words_arguments_and_failure(batch):
    env, words = batch(task="StayLow-v0", kwargs={"ceiling": 0.2}, **OWN), set()
    for seed in range(6):
        env.reset([Start("StayLow-v0", seed, run_on=True)])
        words.add(env.observe().instructions[0])
    assert words == {"stay left", "stay right"}
    step = env.step(UP.expand(-1, 6, -1))
    last = int(step.ran.sum()) - 1
    assert step.state[0, last - 1, 2] <= 0.2 < step.state[0, last, 2]
    assert (step.terminated[0, last], step.success.any(), step.reward.sum()) == (True, False, -1)


def test_a_task_with_no_reward_of_its_own_is_rewarded_for_its_success(batch):
    env = batch(task="Unpaid-v0", kwargs={"ceiling": 0.2}, **OWN)
    env.reset([Start("Unpaid-v0", 0)])
    assert env.step(UP.expand(-1, 6, -1)).reward.sum() == -1


def test_a_reward_that_is_not_finite_is_a_fault(batch):
    env = batch(task="StayLow-v0", reward="dense", instruction="keep down", **OWN)
    env.reset([Start("StayLow-v0", 0)])
    step = env.step(DOWN.expand(-1, 6, -1))
    assert (step.fault.item(), step.truncated.sum(), step.terminated.any()) == (True, 1, False)
    assert step.reward[0, 0] == -step.state[0, 0, 2]
    assert step.reward.isfinite().all()
    assert env.observe().instructions == ["keep down"]


def test_a_task_without_words_is_told_its_name(batch):
    env = batch(task="WipeTableTop-v2", max_steps=9, **OWN)
    assert (env.tasks[0].instruction, env.max_steps) == ("wipe table top", 9)


@pytest.mark.parametrize(
    ("settings", "first", "last", "kind"),
    [
        ({"control_mode": "pd_ee_pose"}, "x m", "gripper", ("end_effector", False, "base")),
        (
            {"control_mode": "pd_joint_vel"},
            "panda_joint1_velocity rad/s",
            "gripper",
            ("joint", False, "joint"),
        ),
        (
            {"control_mode": "pd_ee_target_delta_pos"},
            "dx m",
            "gripper",
            ("end_effector", True, "base, from the last target"),
        ),
        ({"task": "PushT-v1"}, "dx m", "drz", ("end_effector", True, "base")),
        (
            {"task": "TwoRobotPickCube-v1"},
            "panda_wristcam-0/dx m",
            "panda_wristcam-1/gripper",
            ("end_effector", True, "base"),
        ),
        ({"task": "MS-HopperStand-v1"}, "d_hip rad", "d_ankle", ("joint", True, "joint")),
    ],
)
def test_control_modes_and_robots_have_their_specs(batch, settings, first, last, kind):
    action = batch(**settings).spec.action
    assert (f"{action.names[0]} {action.units[0]}", action.names[-1]) == (first, last)
    assert (action.space, action.relative, action.frame) == kind
    assert (action.gripper == "high_opens") == last.endswith("gripper")


def test_a_gripper_in_the_middle_of_a_command_is_moved_to_the_end(batch):
    env = side_by_side(batch, 1, task="PushCube-v1", robot=("fetch",))
    assert env.spec.action.names[-3:] == ("base_forward", "base_turn", "gripper")
    check(env, ["gripper"]).require(may_skip=())


def test_the_grippers_sense_can_be_set(batch):
    env = side_by_side(batch, 1, gripper="closes")  # Which is false of the Panda.
    assert check(env, ["gripper"]).named("failed") == ["gripper"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "PikCube-v1"}, "Did you mean 'PickCube-v1'"),
        ({"imports": ("nowhere",)}, "cannot import 'nowhere'"),
        ({"robot": ("pandas",)}, "Did you mean 'panda'"),
        ({"control_mode": "pd_ee_delta"}, "Did you mean 'pd_ee_delta_pos'"),
        ({"cameras": {"wrist": "hand_camera"}}, "no camera 'hand_camera'.*'base_camera'"),
        ({"state": ("obj_pose",)}, "no field 'obj_pose'"),
        ({"kwargs": {"colour": 1}}, r"(?s)colour.*sim\.kwargs"),
        ({"task": "MS-AntRun-v1"}, "no sparse reward.*'dense'"),
        ({"task": "WipeTableTop-v2", **OWN}, r"Set sim\.max_steps"),
        ({"task": "PushT-v1", "gripper": "opens"}, "no controller named gripper"),
        ({"task": "PushT-v1", "binary_gripper": True}, "knows of no gripper"),
        ({"info_rewards": {"success*is_grasp": 1}}, "Did you mean 'is_grasped'"),
        ({"info_rewards": {"success": 1}, "reward": "dense"}, "one or the other"),
    ],
)
def test_bad_settings_are_named(batch, settings, message):
    with pytest.raises(HoneError, match=message):
        batch(**settings)


def test_missing_assets_are_named_and_never_fetched(batch, monkeypatch, tmp_path, capsys):
    batch()
    from mani_skill.agents.robots import WidowXAI
    from mani_skill.utils import assets, download_asset

    monkeypatch.setenv("MS_SKIP_ASSET_DOWNLOAD_PROMPT", "1")  # With which ManiSkill would fetch.
    monkeypatch.setattr(download_asset, "download", lambda *_: pytest.fail("It downloads."))
    monkeypatch.setattr(assets.DATA_SOURCES["ycb"], "output_dir", tmp_path)
    monkeypatch.setattr(WidowXAI, "urdf_path", str(tmp_path / "arm.urdf"))
    for task, name in (("PickSingleYCB-v1",) * 2, ("PickCubeWidowXAI-v1", "widowxai")):
        with pytest.raises(HoneError, match=rf"mani_skill\.utils\.download_asset {name}$"):
            batch(task=task)
    assert capsys.readouterr() == ("", "")


def test_starts_that_it_cannot_honour_are_refused(batch):
    env = batch()
    for key, value in (
        ("layout", ((0.0,) * 7,)),
        ("official", 0),
        ("snapshot", ()),
        ("snapshot", (0.0,) * 5),
    ):
        with pytest.raises(HoneError, match=rf"Start\.{key}"):
            env.reset([Start("PickCube-v1", 0, **{key: value})])


@pytest.mark.parametrize("seed", [0, 17, 2**32 - 1])
def test_a_runs_purposes_share_no_seed_of_32_bits(seed):
    tasks, tops = [type("Task", (), {"name": "any"})], []
    for purpose in Purpose:
        picker = RoundRobin(tasks, purpose, seed)
        starts = picker.pick(0, 50) + picker.pick(2**28 - 50, 50)
        seeds = set(map(_seed_of, starts))
        assert len(seeds) == 100
        tops += {seed >> 28 for seed in seeds}
    assert len(tops) == len(set(tops)) == len(Purpose)
