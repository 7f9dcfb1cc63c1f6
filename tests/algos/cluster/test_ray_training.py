"""train-sim on a real Ray, of two nodes with a cable between them."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from torch.testing import assert_close

from algos.off_policy.replay import ReplayBuffer
from scripts import cli
from scripts.arguments import overridden
from tests.commands import PRACTICE, ROOT, TOY, metrics
from tests.dots import DOTS
from tests.lamps import CLUMSY
from vla import checkpoint
from vla.data.store import EpisodeStore

pytestmark = [pytest.mark.slow, pytest.mark.long]
GRPO = ("algo=grpo", "algo.group_size=4", "reward._target_=tests.toys.ReachReward")


@pytest.fixture(scope="module")
def nodes(namespaces):
    with namespaces(pair=True) as (head, other):
        for host in (head, other):
            host.start_ray(head, cores=2)
        yield head, other


@dataclass
class Job:
    process: subprocess.Popen
    out: object

    @property
    def said(self):
        return self.out.with_suffix(".log").read_text()

    def until(self, condition):
        deadline = time.monotonic() + 300
        while not (found := condition()):
            assert self.process.poll() is None, self.said
            assert time.monotonic() < deadline, self.said
            time.sleep(0.05)
        return found

    def goes_on(self):
        """Until it has logged further than it ever had."""
        goal = len(rl(self.out)) + 3
        self.until(lambda: len(rl(self.out)) >= goal)

    def end(self, status=0):
        assert self.process.wait(300) == status, self.said
        assert "Traceback" not in self.said


def begin(host, out, *arguments, head=None, toy=TOY):
    address = [f"cluster.address={head.ray_address}"] if head else []
    with out.with_suffix(".log").open("w") as log:
        words = [*toy, *address, *arguments, f"out={out}"]
        return Job(host.train(words, stdout=log, stderr=log), out)


def rl(out):
    return [row for row in metrics(out) if row["stage"] == "rl"]


def shards(out):
    return len(checkpoint.read(out, tensors=False).notes.get("shards", ()))


def assert_as_in_one_process(out, *arguments):
    alone = out.with_name("alone")
    assert cli.main(overridden(["train-sim", *TOY, *arguments, f"out={alone}"])) == 0
    assert_close(*(checkpoint.read(run).weights for run in (out, alone)), atol=1e-4, rtol=0)
    for ours, theirs in zip(metrics(out), metrics(alone), strict=True):
        del theirs["seconds"]
        assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-3)
    ours, theirs = (json.loads((run / "summary.json").read_text()) for run in (out, alone))
    assert [ours[key] for key in ("before", "after")] == [
        theirs[key] for key in ("before", "after")
    ]


def test_every_role_at_once_learns_what_one_process_does(nodes, tmp_path):
    """GRPO's refills filter and join rollout references. Three learners must span the cable."""
    roles = ("cluster=hybrid", "cluster.simulators=2", "cluster.inference=1", "cluster.rewards=1")
    common = (*GRPO, "record=lossless", "policy.history=2")
    arguments = (*roles, "cluster.learners=3", "cluster.offload=true", *common)
    job = begin(nodes[0], tmp_path / "run", *arguments, head=nodes[0])
    job.end()
    assert "by broadcast" in job.said
    assert "object store" not in job.said
    assert any(row["refills"] for row in rl(job.out))
    assert_as_in_one_process(job.out, *common)
    ours, theirs = (EpisodeStore(run / "recording") for run in (job.out, tmp_path / "alone"))
    assert [(e.start, e.policy_version) for e in ours] == [
        (e.start, e.policy_version) for e in theirs
    ]
    assert len(ours) == rl(job.out)[-1]["total_episodes"]
    parts = ("physics", "inference", "waiting", "reward", "update")
    assert all(rl(job.out)[-1][f"seconds/{part}"] > 0 for part in parts)


@pytest.mark.heavy
def test_a_sharded_run_whose_driver_is_killed_resumes_on_other_learners(nodes, tmp_path):
    head, out, common = nodes[0], tmp_path / "run", ("algo.iterations=20", "save_seconds=0")
    roles = ("cluster=collocated", "cluster.simulators=1", "cluster.strategy=fsdp")
    for learners, step in ((2, 3), (3, 6)):
        job = begin(head, out, *roles, f"cluster.learners={learners}", *common, head=head)
        job.until(lambda step=step, count=learners: len(rl(out)) >= step and shards(out) == count)
        job.process.kill()
        job.process.wait()
        assert not psutil.wait_procs([p for host in nodes for p in host.workers("Learner")], 120)[1]
        assert shards(out) == learners
    assert cli.main(overridden(["train-sim", *TOY, *common, f"out={out}"])) == 0
    assert not list(out.rglob("*shard*"))
    assert_as_in_one_process(out, *common)


@pytest.mark.heavy
def test_learners_train_one_stage_critic_on_the_episodes_of_all(nodes, tmp_path):
    words = [*CLUMSY, "reward=stages", "reward.width=16"]
    roles = ("cluster=collocated", "cluster.simulators=2", "cluster.learners=2")
    job = begin(nodes[0], tmp_path / "run", *roles, head=nodes[0], toy=words)
    job.end()
    assert cli.main(["train-sim", *overridden(words), f"out={tmp_path / 'alone'}"]) == 0
    for ours, theirs in zip(rl(job.out), rl(tmp_path / "alone"), strict=True):
        assert ours["critic_progress"] == pytest.approx(theirs["critic_progress"], abs=0.05)


@pytest.mark.heavy
def test_a_remote_off_policy_learner_trains_the_stage_critic(nodes, tmp_path):
    words = [word for word in CLUMSY if not word.startswith("algo.")]
    words += ["algo=parallel", "algo.envs=4", "algo.episodes=12", "reward=stages"]
    job = begin(nodes[0], tmp_path / "run", "cluster=collocated", head=nodes[0], toy=words)
    job.end()
    assert 0 < rl(job.out)[-1]["critic_progress"] < 1


def test_sharded_learners_broadcast_to_each_others_slots_and_outlive_a_receiver(nodes, tmp_path):
    roles = ("cluster=collocated", "cluster.simulators=2", "cluster.learners=2")
    words = (*roles, "cluster.strategy=fsdp", "cluster.offload=true", "algo.iterations=12")
    job = begin(nodes[0], tmp_path / "run", *words, head=nodes[0])
    job.goes_on()
    (nodes[0].workers("Simulator") + nodes[1].workers("Simulator"))[0].kill()
    job.end()
    assert "by broadcast" in job.said
    assert "The simulator worker" in job.said
    assert "learner was lost" not in job.said
    assert_as_in_one_process(job.out, words[-1])


def test_a_worker_gets_the_drivers_variables_and_is_lost_only_if_it_stops_working(nodes):
    """The cluster was started without them. No file of Ray's may hold the token."""
    head, token = nodes[0], f"hf_{'made_up'}_{time.time_ns()}"
    variables = {"HF_TOKEN": token, "MS_ASSET_DIR": "/assets", "MANISKILL_ASSET_DIR": "/more"}
    command = ["env", *(f"{key}={value}" for key, value in variables.items()), sys.executable]
    command += ["-m", "tests.algos.cluster.one_worker", head.ray_address]
    driver = head.start(*command, cwd=ROOT, stdout=subprocess.PIPE)
    seen = json.loads(driver.communicate(timeout=300)[0].splitlines()[-1])
    assert variables.items() <= seen["variables"].items()
    assert (seen["slow"], seen["hung"]) == ("done", "it stalled")
    logs = [f.read_bytes() for f in Path(seen["variables"]["RAY_TMPDIR"]).rglob("*") if f.is_file()]
    assert any(b"MANISKILL_ASSET_DIR" in log for log in logs)
    assert not any(token.encode() in log for log in logs)


def test_too_large_a_request_says_what_is_missing_and_leaves_nothing(nodes, tmp_path):
    settings = ("cluster=hybrid", "cluster.device=cuda", "cluster.wait_seconds=1")
    job = begin(nodes[0], tmp_path / "run", *settings, head=nodes[0])
    job.end(2)
    assert "needs 1 core and 1 GPU, and finds 4 cores on 2 nodes" in job.said
    assert not job.out.exists()


def test_a_head_that_is_not_there_is_reported(nodes, tmp_path):
    job = begin(nodes[0], tmp_path / "run", "cluster=hybrid", "cluster.address=10.99.0.2:1")
    job.end(2)
    assert "nothing answers at 10.99.0.2:1" in job.said


@pytest.mark.heavy
def test_an_actor_collects_on_while_its_learners_node_is_lost(nodes, tmp_path):
    head, other = nodes
    words = [*PRACTICE, "algo=residual", "algo.episodes=300", "algo.evaluate_every=null"]
    job = begin(head, tmp_path / "run", "cluster=async", head=head, toy=words)
    job.goes_on()
    learners = [len(host.workers("RemoteWorker")) for host in nodes]
    other.crash()
    try:
        job.end()
    finally:
        other.start_ray(head, cores=2)
    assert learners == [0, 1]
    assert "The learner is back" in job.said
    rows = rl(job.out)
    assert max(row["learner_behind"] for row in rows) > 1
    assert rows[-1]["transitions"] == rows[-1]["updates"] == rows[-1]["total_env_steps"]


def test_parallel_off_policy_rl_outlives_a_simulator_and_ends_as_on_one_machine(nodes, tmp_path):
    head, other = nodes
    words = [*PRACTICE, "algo=parallel", "algo.envs=4", "algo.episodes=400", "algo.utd_ratio=0.1"]
    job = begin(head, tmp_path / "run", "cluster=collocated", head=head, toy=words)
    job.goes_on()
    assert all(host.workers("CollectorWorker") for host in nodes)
    other.workers("CollectorWorker")[0].kill()
    job.end()
    assert "The collector worker" in job.said
    assert cli.main(["train-sim", *overridden(words), f"out={tmp_path / 'alone'}"]) == 0
    ours, theirs = (ReplayBuffer(tmp_path / run / "replay").entries for run in ("run", "alone"))
    assert [(e.start, e.version) for e in ours] == [(e.start, e.version) for e in theirs]
    assert [e.steps for e in ours[:40]] == [e.steps for e in theirs[:40]]
    assert rl(job.out)[-1]["updates"] == int(
        0.1 * sum(e.steps for e in ours if not e.demonstration)
    )


def test_training_goes_on_through_every_loss(nodes, tmp_path):
    head, other = nodes
    settings = ("cluster=async", "algo.iterations=100000", "save_seconds=0")
    job = begin(head, tmp_path / "run", *settings, head=head)
    job.goes_on()
    roles = ("Simulator", "Inference", "Learner")
    for role in roles:
        (head.workers(role) + other.workers(role))[0].kill()
        job.until(lambda role=role: f"{role.lower()} w" in job.said)
        job.goes_on()
    remote = job.until(lambda: [role for role in roles if other.workers(role)])
    other.crash()
    job.goes_on()
    other.start_ray(head, cores=2)
    job.until(lambda: all(map(other.workers, remote)))
    job.goes_on()
    job.process.send_signal(signal.SIGTERM)
    job.end(128 + signal.SIGTERM)
    rows = rl(job.out)
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    assert checkpoint.read(job.out).notes["ledger"]["step"] == len(rows)
    assert {row["episodes"] for row in rows} == {16}
    assert {row["staleness"] for row in rows} == {0, 1}


def test_a_private_ray_listens_on_loopback_and_replaces_a_worker_that_hangs(namespaces, tmp_path):
    with namespaces() as (host,):
        settings = ("cluster=collocated", "cluster.slots=1", "cluster.stall_seconds=40")
        job = begin(host, tmp_path / "run", *settings, "algo.iterations=100000")
        job.goes_on()
        sockets = host.start("ss", "-Hltn", stdout=subprocess.PIPE, text=True).communicate()[0]
        assert {"127.0.0.1" in line.split()[3] for line in sockets.splitlines()} == {True}, sockets
        host.workers("Simulator")[0].suspend()
        job.goes_on()
        job.process.send_signal(signal.SIGINT)
        job.end(128 + signal.SIGINT)
        deadline = time.monotonic() + 60
        while left := host.processes():
            assert time.monotonic() < deadline, left
            time.sleep(0.2)


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("fsdp", marks=pytest.mark.heavy)])
def test_a_state_estimator_goes_on_learning_from_every_learners_frames(nodes, tmp_path, strategy):
    roles = ("cluster=collocated", "cluster.simulators=1", "cluster.learners=2")
    sizes = ("grounding.scenes=100", "grounding.steps=5", "imitation.steps=5", "algo.iterations=15")
    sizes += (
        "algo.episodes=64",
        "algo.epochs=1",
        "algo.estimator.lr=1e-2",
        "evaluation.episodes=4",
    )
    words = (*roles, f"cluster.strategy={strategy}", *sizes)
    job = begin(nodes[0], tmp_path / "run", *words, head=nodes[0], toy=DOTS)
    job.end()
    first, *_, last = rl(job.out)
    assert last["estimate_error"] < 0.7 * first["estimate_error"]
