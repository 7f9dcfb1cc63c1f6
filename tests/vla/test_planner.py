import itertools
import math
from dataclasses import replace

import pytest
import torch

from tests.episodes import SPEC
from vla.backbones.compact import CompactConfig
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.observation import Observation
from vla.planning.hierarchical import HierarchicalConfig, encode_each
from vla.planning.planner import PADDING, Choice, Planner, PlannerConfig, first_unfinished
from vla.planning.tagger import likeliest_tags, over_all_cuts
from vla.spec import StateField

SUBTASKS = ("open it", "put red in", "put blue in", "open")
WORDS = ("open", "it", "put", "red", "blue", "in", ",")


def test_each_token_has_its_probability_given_those_before_it():
    """Of "open it", "put red", "put blue", and "put red" again."""
    tokens = torch.tensor([[[1, 2], [3, 4], [3, 5], [3, 4]]])
    choice = Choice.of(torch.tensor([[0.4, 0.2, 0.15, 0.25]]).log(), tokens, torch.zeros(1, 0))
    log_prob, entropy = choice.score(torch.tensor([1]))
    assert log_prob.exp()[0].tolist() == pytest.approx([0.6, 0.75])
    expected = [-sum(p * math.log(p) for p in own) for own in ([0.4, 0.6], [0.75, 0.25])]
    assert entropy[0].tolist() == pytest.approx(expected)
    assert choice.score(torch.tensor([0]))[0].exp()[0].tolist() == pytest.approx([0.4, 1])
    assert choice.likeliest().item() in (1, 3)
    drawn = [choice.at_quantile(torch.tensor([q])).item() for q in (0, 0.39, 0.41, 0.7, 0.8, 1)]
    assert drawn == [0, 0, 1, 2, 3, 3]


def test_the_first_unfinished_subtask_is_chosen_or_else_the_last():
    unfinished = torch.tensor([[0.1, 0.5, 0.3, 0.9]]).logit()
    places = first_unfinished(unfinished, torch.tensor([[True, True, True, False]]))
    assert places.exp()[0].tolist() == pytest.approx([0.1, 0.45, 0.45, 0])


@pytest.mark.parametrize("seed", range(5))
def test_padding_changes_no_choice_and_is_never_drawn(seed):
    torch.manual_seed(seed)
    planner = Planner(PlannerConfig(width=8), SUBTASKS, WORDS, 5)
    plan, features = torch.tensor([[3, 0, 1, PADDING, PADDING]]), 3 * torch.randn(1, 5, 5)
    padded, bare = planner(plan, features), planner(plan[:, :3], features[:, :3])
    torch.testing.assert_close(padded.places[:, :3], bare.places)
    torch.testing.assert_close(padded.features, bare.features)
    assert padded.at_quantile(torch.tensor([1.0])).item() <= 2
    scores = [padded.score(torch.tensor([place])) for place in range(3)]
    assert sum(own.sum().exp() for own, _ in scores).item() == pytest.approx(1, abs=1e-5)
    sum(own.sum() + entropy.sum() for own, entropy in scores).backward()
    assert all(p.grad.isfinite().all() for p in planner.parameters() if p.requires_grad)


@pytest.mark.parametrize(("later", "matters"), [(1, True), (2, False)])
def test_only_a_subtask_with_a_common_object_can_hide_an_earlier_one(later, matters):
    torch.manual_seed(0)
    objects = dict(zip(SUBTASKS, ["d", "dr", "b", "b"], strict=True))
    planner = Planner(PlannerConfig(width=8), SUBTASKS, WORDS, 5, objects)
    features = torch.randn(2, 2, 5)
    features[1, 0] = features[0, 0]
    first = planner(torch.tensor([[0, later]] * 2), features).places[:, 0]
    assert bool(first.diff().abs() > 1e-6) == matters


@pytest.mark.parametrize("seed", range(5))
def test_the_taggers_recursions_agree_with_enumeration(seed):
    torch.manual_seed(seed)
    scores, steps = 2 * torch.randn(6, 3), torch.arange(6)
    paths = torch.tensor([*itertools.product(range(3), repeat=6)])
    totals = scores[steps, paths].sum(1)
    best = (totals - 1.5 * (paths.diff() != 0).sum(1)).argmax()
    assert likeliest_tags(scores, 1.5).tolist() == paths[best].tolist()
    is_cut = (paths[:, 0] == 0) & (paths[:, -1] == 2) & (paths.diff() // 2 == 0).all(1)
    padded = torch.nn.functional.pad(scores, (0, 1, 0, 2), value=5.0)[None]
    found = over_all_cuts(padded, torch.tensor([6]), torch.tensor([3]))
    assert found.item() == pytest.approx(totals[is_cut].logsumexp(0).item(), abs=1e-4)


@pytest.mark.parametrize("turns", [False, True])
def test_sharing_a_frames_convolutions_changes_nothing(turns):
    torch.manual_seed(0)
    spec = replace(SPEC, state=(*SPEC.state, StateField("tool_quaternion", 4, "wxyz")))
    policy = ModularConfig(CompactConfig(skills=2, turns=turns)).build(spec).eval()
    images = {c.name: torch.randint(255, (2, *c.shape), dtype=torch.uint8) for c in spec.cameras}
    seen, texts = Observation(images, torch.randn(2, 8), ["", ""]), [*SUBTASKS, *SUBTASKS[:2]]
    alone = policy.encode(replace(seen[torch.tensor([0, 0, 0, 1, 1, 1])], instructions=texts))
    torch.testing.assert_close(encode_each(policy, seen, texts), alone)


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("do not open it", "not trained on the word 'do'"),
        ("put bleu in", "word 'bleu'.*blue"),
        ("?.", "needs an instruction in words"),
        ("put it in", "needs the word 'red'"),
    ],
)
def test_what_it_cannot_read_is_refused(instruction, message):
    config = HierarchicalConfig(ModularConfig(), SUBTASKS[1:2], WORDS, {SUBTASKS[1]: ("red",)})
    policy = config.build(SPEC)
    assert policy.plan("Put RED in!") == ["put red in"]
    with pytest.raises(HoneError, match=message):
        policy.plan(instruction)
