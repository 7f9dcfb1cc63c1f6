"""What make-task does with a language model's answers, which a server on loopback gives."""

import json

import cv2
import pytest
import yaml

from algos.jobs.make_task import MakeTaskConfig, make_task
from algos.task_making import colours, questions, trial
from algos.task_making.objects import RefusalError
from algos.task_making.reader import Meaning, SentenceReader
from algos.task_making.task_file import TaskFile
from scripts import cli, settings
from scripts import train_sim as train_script
from sims.tasks.staged import Stage, StagedTask
from tests import twins
from tests.commands import TINY
from tests.served_vlm import Said, Served
from vla.errors import HoneError
from vla.language.config import LanguageModelConfig


@pytest.fixture
def server():
    """It answers with `server.steps`. It knows that crimson is red, and no other word."""

    def answer(chat):
        fields = chat.body["response_format"]["json_schema"]["schema"]["properties"]
        if "steps" in fields:
            return Said(questions._json(questions._steps(served.steps)))
        word = fields["word"]["const"]
        meaning = "red" if word == "crimson" and "colour" in fields else "none"
        return Said(json.dumps(dict(zip(fields, (word, meaning), strict=True))))

    with Served(answer) as served:
        yield served


def read(server, steps, sentence=None, scene="tabletop"):
    server.steps, model = steps, LanguageModelConfig(url=server.url).build()
    meaning = SentenceReader(model, *TaskFile.empty(scene).scene()).read(sentence or steps)
    return " ".join([*(stage.name for stage in meaning.stages), *(f"-{n}" for n in meaning.avoid)])


@pytest.fixture
def make(server, tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "EPISODES", 6)
    monkeypatch.setattr(trial, "_SIZE", 160)
    monkeypatch.chdir(tmp_path)

    def run(sentence, steps="", **keys):
        server.steps, llm = steps, LanguageModelConfig(url=server.url, retries=0)
        return make_task(MakeTaskConfig(sentence, llm=llm, **keys))

    return run


@pytest.mark.parametrize(
    ("steps", "meant"),
    [
        ("place, crimson block, on top of, white dish", "red_cube_on_white_plate"),
        ("lift, cube not crimson not green", "blue_cube_lifted"),
        ("lift, blue one", "blue_cube_lifted"),
        ("put, red cube, next to, non-white plate", "red_cube_near_yellow_plate"),
        ("put, red and blue blocks, on, tray", "red_cube_in_tray blue_cube_in_tray"),
        ("put, red cube, in, white plate", "red_cube_on_white_plate"),
        ("lift, red cube; put, it, behind, tray", "red_cube_behind_tray"),
        ("put, red cube, in, cabinet", "drawer_open red_cube_in_drawer"),
        ("put, red cube, in, drawer; close, it", "red_cube_in_drawer drawer_closed"),
        ("put, drawer, back in, drawer", "drawer_closed"),
        ("pull, drawer", "drawer_open"),
        ("avoid, other cubes; lift, red cube", "red_cube_lifted -green_cube -blue_cube"),
        ("lift, red cube; avoid, plates", "red_cube_lifted -yellow_plate -white_plate"),
    ],
)
def test_steps_are_bound_to_the_scene(server, steps, meant):
    assert read(server, steps) == meant


@pytest.mark.parametrize(
    ("sentence", "meant"),
    [
        ("use the blue cube instead", "blue_cube_on_white_plate"),
        ("No, the yellow one.", "red_cube_on_yellow_plate"),
        ("I meant the tray", "red_cube_in_tray"),
    ],
)
def test_another_object_takes_the_place_of_the_one_of_its_kind(server, sentence, meant):
    model = LanguageModelConfig(url=server.url).build()
    reader = SentenceReader(model, *TaskFile.empty("tabletop").scene())
    corrected = reader.read(sentence, Meaning((Stage("on", "red_cube", "white_plate"),)))
    assert [stage.name for stage in corrected.stages] == [meant]


def test_what_is_too_wide_to_grasp_is_pushed(server):
    assert read(server, "put, orange disc, on, mat", scene="pushing") == "puck_pushed_onto_mat"


def test_stages_are_reordered_only_if_the_sentence_gives_no_order(server):
    steps = "put, red cube, on, green cube; put, green cube, on, white plate"
    upper, lower = "red_cube_on_green_cube", "green_cube_on_white_plate"
    assert read(server, steps, "red on green, green on white") == f"{lower} {upper}"
    assert read(server, steps, "red on green, then green on white") == f"{upper} {lower}"


def test_a_noun_from_the_examples_counts_only_if_it_was_said(server):
    assert read(server, "lift, green die", "lift the green one") == "green_cube_lifted"
    with pytest.raises(RefusalError, match='no "green die"'):
        read(server, "lift, green die", "lift the green die")
    with pytest.raises(RefusalError, match='read "locker" into'):
        read(server, "put, green cube, in, locker", "lift the green cube")


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ("lift, purple cube", 'has no "purple cube". It has red_cube'),
        ("lift, red ball", 'no "red ball"'),
        ("lift, cube lid", 'no "cube lid"'),
        ("put, red and purple cubes, in, tray", "has no"),
        ("lift, red cube; avoid, vase", 'no "vase"'),
        ("lift, cube", "could be red_cube or green_cube or blue_cube"),
        ("put, red cube, on, plates", "Name one"),
        ("lift, red cube; paint, red cube", 'No stage can "paint"'),
        ("put, red cube, under, tray", 'puts an object "under"'),
        ("put, red cube", "Say where"),
        ("avoid, red cube", "nothing to be done"),
    ],
)
def test_what_cannot_be_bound_is_refused_with_the_reason(server, steps, reason):
    with pytest.raises(RefusalError, match=reason):
        read(server, steps)


@pytest.mark.parametrize("sentence", ["lift it by 20cm", "raise it for two seconds"])
def test_a_quantity_is_not_dropped(server, sentence):
    with pytest.raises(RefusalError, match="no distances"):
        read(server, "lift, red cube", sentence)


def test_a_twins_colours_are_those_of_its_scans(server):
    twin = str(twins.STORED)
    assert read(server, "put, green jar, on, blue coaster", scene=twin) == "jar_on_coaster"
    with pytest.raises(RefusalError, match='no "yellow jar"'):
        read(server, "lift, yellow jar", scene=twin)


def test_primary_colours_have_one_name():
    known = {"yellow": (1, 1, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "white": (1, 1, 1)}
    assert all(colours.names_of(rgb) == {name} for name, rgb in known.items())


def test_a_real_model_fills_each_schema():
    model = LanguageModelConfig(model="HuggingFaceTB/SmolLM2-135M-Instruct").build()
    (step, *_) = questions.steps_of(model, "Place the red cube onto the plate.", ["cube", "plate"])
    assert (step.do, step.object) == ("put", "red cube")
    assert questions.colour_of(model, "größe") in (*colours.COLOURS, None)


def test_the_image_shows_the_object_where_it_goes(make):
    image = cv2.imread(make("red on white", "put, red cube, on, white plate")["image"])[30:]

    def apart(frame):
        _, green, red = frame.transpose(2, 0, 1).astype(int)
        cube, plate = (red > 3 * green) & (red > 100), frame.min(-1) > 235
        return abs(cube.nonzero()[1].mean() - plate.nonzero()[1].mean())

    assert apart(image[:, 160:]) < 5 < apart(image[:, :160])


def test_a_correction_keeps_the_users_edits_and_the_old_file(make, server, tmp_path):
    make("lift red", "lift, red cube", out="a.yaml")
    (file := tmp_path / "a.yaml").write_text(old := file.read_text() + "  max_steps: 77 # Mine\n")
    make("no, into the tray", "put, red cube, in, tray", task="a.yaml")
    assert (
        '{"do": "lift", "object": "red cube"}' in server.chats[-1].body["messages"][-1]["content"]
    )
    task = TaskFile.read(file).task()
    assert (task.instruction, task.max_steps) == ("put the red cube in the tray", 77)
    assert (tmp_path / "a.before.yaml").read_text() == old
    asked = len(server.chats)
    make("no, into the tray", "lift, blue cube", task="a.yaml")
    assert (len(server.chats), TaskFile.read(file).task()) == (asked, task)


@pytest.mark.parametrize(
    ("keys", "steps", "reason"),
    [
        ({"task": "a.yaml"}, "lift, banana", "has no"),
        ({"task": "a.yaml"}, "lift, red cube", "changes no stage"),
        ({"task": "a.yaml"}, "lift, tray", "cannot be moved"),
        ({"task": "a.yaml"}, "open, drawer; close, drawer", "nothing shows that it was done"),
        ({"out": "a.yaml"}, "lift, blue cube", "overwrite=true"),
    ],
)
def test_a_failure_changes_no_file(make, tmp_path, keys, steps, reason):
    make("lift red", "lift, red cube", out="a.yaml")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(HoneError, match=reason):
        make("something else", steps, **keys)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_twins_task_is_tried_by_its_expert(make, tmp_path):
    twin = twins.copied(tmp_path, lambda data: data.pop("tasks"))
    with pytest.raises(HoneError, match=r"0 times in 6.*fails to put the block in the jar"):
        make("block in jar", "put, block, in, jar", scene=str(twin))
    assert not (tmp_path / "tasks").exists()
    made = make("jar on coaster", "put, jar, on, coaster", scene=str(twin))
    line = settings.parse("train_sim", ["experiment=staged", f"tasks={made['task']}"])
    assert [task.name for task in train_script.configure(line).sim.tasks] == ["jar_on_coaster"]


def test_a_task_that_is_solved_at_its_start_is_caught(make, monkeypatch):
    laid_out = StagedTask.layout
    monkeypatch.setattr(StagedTask, "layout", lambda t, draws: t.after(laid_out(t, draws), 1))
    with pytest.raises(HoneError, match="already solved at 6 of 6 starts"):
        make("red on white", "put, red cube, on, white plate")


def test_an_edit_that_leaves_no_time_is_caught(make, tmp_path):
    file = tmp_path / make("lift red", "lift, red cube")["task"]
    file.write_text(file.read_text() + "  max_steps: 4\n")
    with pytest.raises(HoneError, match="0 times in 6"):
        make(None, task=str(file))


@pytest.mark.parametrize(
    ("sentence", "told"),
    [
        (
            'x=1: lift "red", café [now] ${oc.env:HOME} #1',
            'x=1: lift "red", café [now] $ {oc.env:HOME} #1',
        ),
        ("- lift,\tred\n= up", "- lift, red = up"),
        ("\U0001f916 lift red", "lift the red cube"),
    ],
)
def test_any_sentence_reaches_the_model_and_then_the_policy(make, server, capsys, sentence, told):
    server.steps = "lift, red cube"
    assert cli.main(["make-task", sentence, f"llm.url={server.url}", "cluster.threads=1"]) == 0
    assert server.chats[0].body["messages"][-1]["content"] == " ".join(sentence.split())
    line = settings.parse("train_sim", [f"tasks={json.loads(capsys.readouterr().out)['task']}"])
    assert train_script.configure(line).sim.tasks[0].instruction == told


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lift", "the", "cube"], "in quotes"),
        (["???"], "Say what to do"),
        (["lift \udcff it"], "not UTF-8"),
        (["lift it", "scene=kitchen"], "no built-in scene"),
        (["lift it", "out=a.txt"], "ends in .yaml"),
        (["lift it", "train=yes"], "true or false"),
        (["lift it", "train.sed=1"], "Unknown key 'sed'"),
        (["lift it", "task=missing.yaml"], "Cannot read"),
    ],
)
def test_a_wrong_command_is_refused_before_the_model_is_asked(make, server, arguments, message):
    errors = []
    assert cli.main(["make-task", *arguments, f"llm.url={server.url}"], errors.append) == 2
    assert message in errors[0]
    assert not server.chats


@pytest.mark.slow
@pytest.mark.long
def test_one_command_trains_and_the_same_one_resumes(make, server, capsys, tmp_path):
    server.steps, small = "lift, green cube", (*TINY, "grounding.steps=20", "imitation.steps=20")
    small = {f"train.{w}".split("=")[0]: f"train.{w}" for w in (*small, "algo.iterations=2")}
    command = ["make-task", "lift green", f"llm.url={server.url}", *small.values()]
    assert cli.main(command) == 0
    summary = json.loads(capsys.readouterr().out)
    assert list(summary["training"]["after"]["tasks"]) == ["green_cube_lifted"]
    config = yaml.safe_load((tmp_path / summary["run"] / "config.yaml").read_text())
    assert config["sim"]["tasks"][0]["words"] == ["lift green"]
    server.stop()
    assert cli.main(command) == 0
    assert json.loads(capsys.readouterr().out) == summary
