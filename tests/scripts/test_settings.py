import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algos.jobs.train_offline import TrainOfflineConfig
from algos.jobs.train_sim import TrainSimConfig
from algos.runners.collect import CollectConfig
from algos.runners.config import with_grounding
from algos.runners.reward_critic import TrainCriticConfig
from algos.scoring.config import ScoreConfig
from real.jobs.train_real import TrainRealConfig
from scripts import cli, settings, train_offline, train_real, train_sim
from scripts.options import CRITIC_EXPERIMENTS, OFFLINE, ROBOT_EXPERIMENTS
from sims.tasks.pick_place import PickPlace
from sims.workers.pool import WorkersConfig
from tests.commands import ROOT, TINY, start
from tests.toys import point_policy
from vla import checkpoint
from vla.config import build
from vla.errors import HoneError
from vla.heads.flow import FlowConfig
from vla.heads.tokens import TokenConfig


def configure(*arguments):
    line = settings.parse("train_sim", ["out=x", *arguments])
    return build(TrainSimConfig, train_sim.compose(line))


@pytest.mark.parametrize(
    "file", sorted(settings.CONFIGS.glob("*/*.yaml")), ids=lambda f: f"{f.parent.name}={f.stem}"
)
def test_every_shipped_option_composes(file):
    if file.stem in OFFLINE.get(group := file.parent.name, ()):
        line = train_offline.parse(["src=x", f"{group}={file.stem}"])
        assert (
            build(TrainOfflineConfig, train_offline.compose(line)).out == f"runs/{file.stem}-seed0"
        )
        return
    if group in ("backbone", "teacher", "critic") or file.stem in CRITIC_EXPERIMENTS:
        job, command = (
            (ScoreConfig, "score") if group == "critic" else (TrainCriticConfig, "train_critic")
        )
        line = settings.parse(command, ["src=x", "out=y", f"{group}={file.stem}"])
        assert build(job, settings.compose(job, line)).out == "y"
        return
    if group in ("robot", "teleop") or file.stem in ROBOT_EXPERIMENTS:
        words = ["robot=so101"] * (group == "teleop") + [f"{group}={file.stem}", "simulate=true"]
        assert build(TrainRealConfig, train_real.compose(words)[1]).robot.reset.scene == "node"
        return
    required = ["policy.source=mine"] if file.stem == "lerobot" else []
    if file.parent.name in ("operator", "encoder") or file.stem == "takeovers":
        required = ["experiment=rlif"]
    if group == "planner":
        required = ["tasks=drawer_chain"]
    if file.stem == "twin":
        required = [f"sim.twin={ROOT / 'tests/stored/v1/twin'}"]
    config = configure(f"{file.parent.name}={file.stem}", *required)
    assert (config.on_policy.advantage == "group") == (
        "grpo" in file.stem or (group, file.stem) == ("experiment", "srpo")
    )


def test_a_large_model_gets_defaults_that_suit_it_under_what_the_user_sets():
    lora, whole = configure("policy=openvla"), configure("policy=pi0", "policy.tuning.mode=full")
    assert (lora.algo.lr, lora.imitation.steps, lora.memory.micro_batch) == (1e-4, 0, 8)
    assert (whole.algo.lr, whole.algo.kl.undo) == (5e-6, None)
    own = configure("policy=openvla", "algo=grpo", "algo.epochs=9", "src=demos")
    assert (own.algo.lr, own.algo.epochs, own.imitation.steps) == (1e-4, 9, 2000)
    assert configure("policy=smolvla", "policy.statistics=fresh").imitation.steps == 2000
    assert configure("experiment=smolvlm_lora").imitation == configure().imitation
    assert configure("experiment=oft_grpo").algo.lr == 2e-5


def test_overrides_reach_any_depth_and_beat_the_experiment():
    config = configure(
        "algo.group_size=4",
        "experiment=grpo",
        "algo.kl.target=null",
        "+algo.lr=1e-4",
        "policy.head.hidden=[8,8]",
        "sim.cameras=[wrist]",
        "sim.tasks.1.max_steps=20",
    )
    algo = config.algo
    assert (algo.advantage, algo.group_size, algo.kl.target, algo.lr) == ("group", 4, None, 1e-4)
    assert (config.policy.head.hidden, config.sim.cameras) == ((8, 8), ("wrist",))
    assert [task.max_steps for task in config.sim.tasks] == [48, 20, 48, 48, 48, 48]


@given(st.text(" '\"[](){},=:$é日\\*?~#%a1", min_size=1))
def test_paths_are_taken_literally(path):
    assert configure(f"out={path}").out == path


def test_a_number_with_a_leading_zero_is_decimal_wherever_it_is_given(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("seed: 010\nalgo: {iterations: 09}")
    config = configure(f"experiment={file}", "algo.epochs=010")
    assert (config.seed, config.algo.iterations, config.algo.epochs) == (10, 9, 10)


@pytest.mark.parametrize("sim", sorted(file.stem for file in settings.CONFIGS.glob("sim/*.yaml")))
def test_every_simulator_has_limits(sim):
    twin = [f"sim.twin={ROOT / 'tests/stored/v1/twin'}"] * (sim == "twin")
    for key, value in {"num_envs": 10**7, "image_size": 10**5}.items():
        line = settings.parse("collect", ["out=x", f"sim={sim}", f"sim.{key}={value}", *twin])
        with pytest.raises(HoneError, match=f"{key} may be at most"):
            build(CollectConfig, settings.compose(CollectConfig, line))


@pytest.mark.parametrize("path", ["007", "true", "${oc.env:HOME}", "???", "a=b"])
def test_paths_that_look_like_something_else_are_taken_literally(path):
    assert configure(f"out={path}").out == path


def test_an_experiment_may_be_a_file_of_ones_own(tmp_path):
    (file := tmp_path / "Zoë's [1], new.yaml").write_text(
        "defaults:\n  - override /algo: grpo\n"
        "algo:\n  lr: 1e-4\n  iterations: ${seed}\n"
        "sim:\n  tasks:\n    - _target_: sims.tasks.pick_place.PickPlace\n      cube: blue\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    config = configure(f"experiment={file}", "seed=7")
    assert (config.algo.advantage, config.algo.lr, config.algo.iterations) == ("group", 1e-4, 7)
    assert config.sim.tasks == [PickPlace("blue")]


def test_a_runs_resolved_config_gives_the_same_run_again(tiny_run):
    assert configure(f"experiment={tiny_run / 'config.yaml'}") == with_grounding(configure(*TINY))


def test_a_group_on_the_command_line_beats_an_experiments_keys(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("algo: {advantage: gae, epochs: 2}")
    algo = configure(f"experiment={file}", "algo=grpo").algo
    assert (algo.advantage, algo.epochs) == ("group", 2)


def test_another_simulator_leaves_out_an_experiments_settings_for_its_own(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("_target_: tests.toys.PointConfig")
    assert (
        configure("experiment=oft_ppo_maniskill", f"sim={file}").sim == configure(f"sim={file}").sim
    )
    assert configure("experiment=oft_grpo_libero", "sim=mujoco").sim == configure().sim
    assert configure("experiment=oft_grpo_libero", "sim=libero").sim.suite == "libero_10"
    bare, placed = configure("experiment=oft_grpo"), configure("experiment=oft_grpo_libero")
    assert (bare.sim, bare.algo, bare.policy) == (configure().sim, placed.algo, placed.policy)


def test_a_checkpoint_does_not_choose_the_program_that_its_workers_run(tmp_path):
    workers = {"count": 3, "python": "theirs", "variables": {"PYTHONPATH": "theirs"}}
    notes = {"sim": {"_target_": "sims.libero.env.LiberoConfig", "workers": workers}}
    checkpoint.save(point_policy(), file := tmp_path / "theirs.safetensors", notes)
    assert configure(f"checkpoint={file}").sim.workers == WorkersConfig(count=3)
    assert configure(f"checkpoint={file}", "sim.workers.python=mine").sim.workers.python == "mine"
    for expert, kept in {"mine:expert": False, "sims.gyms.sawyer:expert": True}.items():
        sim = {"_target_": "sims.gyms.env.GymnasiumConfig", "id": "Pendulum-v1", "expert": expert}
        checkpoint.save(point_policy(), file, {"sim": sim})
        assert configure(f"checkpoint={file}").sim.expert == (expert if kept else None)


def test_a_head_on_the_command_line_takes_the_place_of_an_experiments(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("_target_: vla.heads.tokens.TokenConfig\nbins: 7")
    assert configure("experiment=flow_noise", f"head={file}").policy.head == TokenConfig(bins=7)
    config = configure("experiment=flow_noise", "algo=grpo", "policy.head.steps=2")
    assert (config.algo.advantage, config.policy.head) == ("group", FlowConfig("noise", steps=2))


def test_a_file_changes_a_checkpoints_simulator_and_does_not_replace_it(tiny_run, tmp_path):
    (file := tmp_path / "mine.yaml").write_text("sim: {num_envs: 5}")
    sim = configure(f"experiment={file}", f"checkpoint={tiny_run}", "sim.substeps=20").sim
    assert (sim.image_size, sim.num_envs, sim.substeps) == (32, 5, 20)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian-sim", "Did you mean 'train-sim'"),
        ("train-sim sede=1", "Unknown key 'sede'. Did you mean 'seed'"),
        ("train-sim algo.learning_rte=1", "Unknown key 'algo.learning_rte'"),
        ("train-sim algo.kl.traget=1", "Did you mean 'target'"),
        ("train-sim +algo.gama=1", "Did you mean 'gamma'"),
        ("train-sim iterations=1", "Did you mean 'algo.iterations'"),
        ("train-sim lr=1", "'algo.lr'"),
        ("train-sim experiment=gpro", "Did you mean 'grpo'"),
        ("train-sim experiment=gone.yaml", "Cannot read gone.yaml"),
        ("train-sim --seed 1", "as in seed=..."),
        ("train-sim seed=", "has no value"),
        ("train-sim seed=abc", "seed must be a whole number"),
        ("train-sim seed=-1", "seed must be from 0"),
        ("train-sim seed=0,1", "Give one value"),
        ("train-sim seed.x=1", "seed has no keys inside it"),
        ("train-sim algo.gamma=1.5", "algo.gamma must be from 0 to 1"),
        ("train-sim algo=grpo algo.episodes=10", "multiple of group_size"),
        ("train-sim sim.tasks.9.cube=red", "is a list of 6"),
        ("train-sim sim.tasks=[]", "at least one task"),
        ("train-sim sim.cameras=[frnt]", "Did you mean 'front'"),
        ("train-sim sim.image_size=30", "multiples of 4"),
        ("train-sim sim.num_envs=10000000", "num_envs may be at most 65,536"),
        ("train-sim sim.image_size=100000", "image_size may be at most 4,096"),
        ("train-sim sim.num_envs=9000 sim.image_size=4000", "the limit is 16 GB"),
        ("train-sim cluster.threads=100000", "from 1 to 4096"),
        ("train-sim sim.arm.mjcf=./panda.xml", "does not compile"),
        ("train-sim grounding.scenes=200000000", "Lower grounding.scenes"),
        ("train-sim wandb.mode=offline src=gone", "gone does not exist"),
        ("train-sim policy._target_=gone.Config", "cannot import 'gone.Config'"),
        ("train-sim src=gone", "gone does not exist"),
        ("train-sim checkpoint=gone", "gone does not exist"),
        ("evaluate", "Give a checkpoint="),
        ("evaluate policy=compact", "is untrained"),
        ("serve", "checkpoint is required"),
        ("evaluate checkpoint=gone out=result", "gone does not exist"),
        ("collect", "out is required"),
        ("collect out=data episodes=0", "episodes must be above 0"),
        ("collect out=data explore=true", "needs a checkpoint"),
        ("doctor x", "takes no arguments"),
        ("train-sim out=~no-such-user/run", "as in ~/runs"),
        ("inspect-dataset +src=a +src=b", "Give src= once"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(call, words, message):
    assert message in call(*words.split()).refusal
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algo:\n  gama: 1", "Unknown key 'algo.gama'. Did you mean 'gamma'"),
        ("algo:\n\tlr: 1", "line 2, is not valid YAML"),
        ("algo: grpo", "algo"),
        ("defaults:\n  - override /algo: gone", "gone"),
        ("seed: ${gone}", "gone"),
        ("- a", "key: value"),
        ("1: 2", "Unknown key"),
        ("seed: ${seed}", "refers to itself"),
        ("algo: {kl: '${sim}'}\nsim: {arm: '${algo}'}", "refers to itself"),
        pytest.param(
            "a0: x\n" + "".join(f"a{n + 1}: ${{a{n}}}${{.a{n}}}\n" for n in range(40)),
            "grow too big",
            id="references that double",
        ),
        pytest.param(f"sim: {{cameras: {['a'] * 10_000}}}", "10,000 keys and values", id="long"),
        ("out: 2026-01-01", "out"),
    ],
)
def test_a_bad_experiment_file_gets_one_message(call, text, message):
    Path("mine.yaml").write_text(text)
    assert message in call("train-sim", "experiment=mine.yaml").refusal


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("defaults:\n  override /algo: grpo", "train-sim", "defaults must be a list"),
        ("sim: {_target_: [a]}\nseed: -1", "train-sim sim=mujoco", "seed must be from 0"),
        ("out: 3", "train-sim -m seed=0,1", "out must be text"),
        ("algo:", "train-real robot=sim", "algo must be a mapping"),
    ],
)
def test_a_mistake_in_a_file_gets_one_message_beside_other_arguments(call, text, words, message):
    Path("mine.yaml").write_text(text)
    assert message in call(*words.split(), "experiment=mine.yaml").refusal


@pytest.mark.parametrize("group", ["policy", "cluster"])
def test_a_group_that_an_experiment_takes_away_has_its_defaults(tmp_path, group):
    (file := tmp_path / "mine.yaml").write_text(f"defaults:\n  - override /{group}: null")
    assert configure(f"experiment={file}", "cluster=local") == configure()


def test_a_policys_file_that_names_no_class_gets_the_defaults_that_suit_it(tmp_path):
    text = "backbone: {_target_: vla.backbones.vlm.VLMConfig, tuning: {mode: lora}}"
    (file := tmp_path / "mine.yaml").write_text(text)
    assert configure(f"policy={file}") == configure(
        "policy=vlm", "policy.backbone.tuning.mode=lora"
    )


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_command_has_help(call, command):
    assert command in call().out
    outcome = call(command, "--help")
    assert outcome.status == 0
    assert f"hone {command}" in outcome.out
    assert f"\n    hone {command}" in outcome.out
    assert ("collocated|" in outcome.out) == (command in ("train-sim", "train-real"))
    keys = outcome.out.partition("Usual keys:")[2]
    keys = re.sub(r"Config groups.*?(\n\n|$)", "", keys, flags=re.S)
    assert not re.findall(r"^  (\S+)=.*\n(?!      )", keys, re.M), "these keys have no meaning"


@pytest.mark.parametrize("command", ["identify-twin", "replay", "widen", "map-failures"])
def test_a_command_on_a_twin_says_how_to_name_it(call, command):
    assert "\n  sim.twin=" in call(command, "--help").out
    given = "checkpoint=run" if command == "map-failures" else "src=shown"
    out = [] if command == "identify-twin" else ["out=new"]
    assert "sim.twin=twins/desk" in call(command, given, *out).refusal


def test_an_offline_method_is_neither_offered_nor_tried_on_a_robot(call):
    assert "awr" not in call("train-real", "--help").out
    assert "is for train-offline" in call("train-real", "robot=sim", "algo=awr").refusal


def test_a_reader_that_stops_early_causes_no_traceback():
    with start("train-sim", "--help") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_help_has_the_usual_keys_first_and_each_keys_present_value_and_description(call):
    text = call("train-sim", "experiment=grpo", "--help").out
    usual, groups, other, *sections = text[text.index("Usual keys:") :].split("\n\n")
    assert re.findall(r"^  (\S+)=", usual, re.M)[:4] == ["out", "src", "checkpoint", "seed"]
    assert "  algo.iterations=100\n" in usual
    assert "\n  sim=aloha|" in groups
    assert "\n  save_seconds=" in other
    (algo,) = (section for section in sections if section.startswith("algo.* keys:"))
    assert re.search(r"  algo.group_size=8\n      \w", algo)
    assert text.count("  algo.lr=") == 1
