import json
from collections import Counter
from dataclasses import asdict

import pytest

from algos.curriculum import StartsConfig, TrainingStarts
from algos.evaluation import held_out
from algos.exercises.advice import Advice, Skill
from algos.exercises.picker import ExercisesConfig, attempts
from algos.exercises.prompt import by_model
from algos.validation import validation_starts
from sims.tasks.cubes import Lift
from sims.tasks.staged import Stage, StagedTask
from tests.commands import ROOT
from tests.served_vlm import Raw, Said, Served
from vla.data.start import Exercise, Start
from vla.errors import HoneError, UnreachableError
from vla.files import read_yaml
from vla.language.config import LanguageModelConfig
from vla.language.model import InvalidAnswerError

STAGES = Stage("open", "drawer"), Stage("in", "red_cube", "drawer"), Stage("closed", "drawer")
TASKS = [StagedTask(stages=STAGES, name="chain")]


def picker(folder=None, tasks=TASKS, **settings):
    config = ExercisesConfig(**{"chooser": "rule", "every": 900} | settings)
    return TrainingStarts(StartsConfig(exercises=config), tasks, 0, {}, folder=folder)


def served(server, **settings):
    return picker(chooser="model", llm=LanguageModelConfig(url=server.url, retries=0), **settings)


def teach(starts, first, rates, count=900):
    """A policy that does stage k in just `rates[k]` of its tries. Returns the metrics."""
    picked, reached, won, tries = starts.pick(first, count), [], [], Counter()
    for start in picked:
        k, last = (start.exercise.first, start.exercise.last) if start.exercise else (0, 3)
        while k < last:
            tries[k] += 1
            if int(tries[k] * rates[k]) == int((tries[k] - 1) * rates[k]):
                break
            k += 1
        reached.append(k)
        won.append(k == last)
    return starts.learn_stages(picked, reached, won)


def shares(starts, first=10_000):
    counts = Counter(start.exercise for start in starts.pick(first, 2000))
    return {exercise: count / 2000 for exercise, count in counts.items()}


def answering(*advice):
    def answer(chat):
        lines = chat.body["messages"][-1]["content"].splitlines()
        rates = [line.split("succeeds ")[1].split(" (")[0] for line in lines]
        pairs = enumerate(zip(rates, advice, strict=True), 1)
        stages = {f"stage_{k}": {"succeeds": rate, **asdict(own)} for k, (rate, own) in pairs}
        return Said(json.dumps(stages | {"reason": "Because."}))

    return answer


@pytest.mark.parametrize(
    ("exercise", "reached", "success", "expected"),
    [
        (None, 0, False, [(0, False)]),
        (None, 2, False, [(0, True), (1, True), (2, False)]),
        (None, 3, False, [(0, True), (1, True), (2, False)]),
        (None, 3, True, [(0, True), (1, True), (2, True)]),
        (Exercise(1, 2), 2, True, [(1, True)]),
        (Exercise(1, 3), 1, False, [(1, False)]),
    ],
)
def test_a_stage_is_tried_only_by_the_episodes_that_come_to_it(
    exercise, reached, success, expected
):
    assert attempts(Start("chain", 0, exercise=exercise), 3, reached, success) == expected


def test_success_by_stage_is_measured_without_exercises_too():
    metrics = teach(TrainingStarts(StartsConfig(), TASKS, 0, {}), 0, (0.5, 0.2, 1))
    assert metrics == pytest.approx(
        {f"stage_success/chain/{k}": rate for k, rate in enumerate((0.5, 0.2, 1), 1)}, abs=0.01
    )


def test_the_rule_tries_each_stage_then_eases_the_weak_and_drops_the_learned():
    starts = picker(rounds=2)
    each = {Exercise(k, 3): 0.25 for k in range(3)}
    assert shares(starts) == pytest.approx({None: 0.25} | each, abs=0.04)
    teach(starts, 0, (0.0, 0.5, 0.95))
    expected = {None: 0.25, Exercise(0, 3, False, True, 0.5): 0.5, Exercise(1, 3): 0.25}
    assert shares(starts) == pytest.approx(expected, abs=0.04)
    teach(starts, 900, (0.5, 0.5, 0.5))
    assert len(shares(starts)) == 4
    teach(starts, 1800, (0.5, 0.5, 0.5))
    assert shares(starts) == {None: 1}


def test_the_models_choice_is_followed_logged_and_resumed_without_asking_again(tmp_path):
    done, alone = (
        Advice(True, "alone", True, False, False),
        Advice(False, "alone", False, False, False),
    )
    with Served(answering(done, alone, done)) as server:
        starts = served(server, folder=tmp_path)
        teach(starts, 0, (1, 0.4, 1))
        assert shares(starts) == pytest.approx({None: 0.25, Exercise(1, 2, False): 0.75}, abs=0.04)
        (chat,) = server.chats
        assert "put the red cube in the drawer: succeeds sometimes (40%)" in str(
            chat.body["messages"][-1]
        )
        (entry,) = json.loads((tmp_path / "exercises.json").read_text())
        assert (entry["reason"], entry["advice"][1]) == ("Because.", asdict(alone))
        teach(starts, 900, (1, 0.7, 1), count=400)
        resumed = served(server)
        resumed.load_state_dict(starts.state_dict())
        assert resumed.pick(1300, 99) == starts.pick(1300, 99)
        assert len(server.chats) == 1
        assert resumed.state_dict()["exercises"].equal(starts.state_dict()["exercises"])


@pytest.mark.parametrize("text", ["Practise more.", '{"stage_1": {"learned": "maybe"}}', "{}"])
def test_a_bad_answer_leaves_only_the_whole_task(text, tmp_path):
    with Served(lambda chat: Said(text)) as server:
        starts = served(server, folder=tmp_path)
        teach(starts, 0, (0.5, 0.5, 0.5))
        assert shares(starts) == {None: 1}
    assert "does not fit" in json.loads((tmp_path / "exercises.json").read_text())[0]["reason"]


def test_a_stage_that_often_fails_cannot_be_called_learned():
    with Served(answering(*[Advice(True, "alone", True, False, False)] * 2)) as server:
        model = LanguageModelConfig(url=server.url).build()
        assert by_model(model, [Skill("a", 10, 8), Skill("b", 10, 10)])[0][0].learned
        with pytest.raises(InvalidAnswerError, match=r"stage_1\.learned"):
            by_model(model, [Skill("a", 10, 7), Skill("b", 10, 10)])


def test_a_lost_server_changes_nothing_so_the_run_can_resume():
    with Served(lambda chat: Raw(503)) as server:
        starts = served(server)
        teach(starts, 0, (0.5, 0.5, 0.5))
        before = starts.state_dict()["exercises"]
        with pytest.raises(UnreachableError):
            starts.pick(900, 1)
    assert starts.state_dict()["exercises"].equal(before)


@pytest.mark.long
def test_a_real_model_fills_in_the_form():
    model = LanguageModelConfig(model="HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu").build()
    advice, reason = by_model(model, [Skill("open the drawer", 50, 3), Skill("shut it")])
    assert [type(own) for own in advice] == [Advice, Advice]
    assert 0 < len(reason) <= 200


def test_only_training_starts_of_staged_tasks_are_exercises():
    starts = picker(tasks=[*TASKS, Lift()]).pick(0, 200)
    assert {start.task for start in starts if start.exercise} == {"chain"}
    assert not any(s.exercise for s in held_out(TASKS, 50, 0) + validation_starts(TASKS, 50, 0))
    with pytest.raises(HoneError, match="two or more stages"):
        picker(tasks=[Lift(), TASKS[0].subtask(1)])


def test_start_pickers_that_have_shown_no_gain_are_off_in_every_shipped_config():
    def settings(data):
        for key, value in data.items() if isinstance(data, dict) else ():
            yield key.rpartition(".")[2], value
            yield from settings(value)

    default, keys = StartsConfig(), ("curriculum", "along_demonstrations", "exercises")
    assert not any(getattr(default, key) for key in keys)
    files = list((ROOT / "configs").rglob("*.yaml"))
    assert len(files) > 100
    assert not [f.name for f in files for k, v in settings(read_yaml(f)) if k in keys and v]
