"""Against transformers' own models and processors, in both directions."""

import json

import pytest
import torch
import transformers

from tests import tiny_pi
from tests.commands import needed
from tests.tiny_pi import HORIZON, NOISE, SQUARE, STATISTICS, actions, assert_near, edit, export
from vla.errors import HoneError
from vla.families.pi import keys
from vla.families.pi.hf import PiTransformersLayout
from vla.pretrained.tuning import Tuning

pytestmark = pytest.mark.parametrize("family", ["pi0", "pi05"])


def upstream(family, part):
    needed(hasattr(transformers, "PI05Config"), "a transformers that has π0.5")
    return getattr(transformers, family.upper() + part)


def build(family, folder, **settings):
    return tiny_pi.build(family, folder, SQUARE, chunk=HORIZON, **settings)


def save(family, folder, names=("mean", "std", "q01", "q99"), **options):
    """Not the usual shape: it has two key-value heads, and its own waves and number of steps."""
    gemma = {"model_type": "gemma", "num_hidden_layers": 2, "intermediate_size": 40, "head_dim": 8}
    gemma |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    vision = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "patch_size": 56}
    vlm = {
        "model_type": "paligemma",
        "text_config": gemma | {"hidden_size": 48, "vocab_size": tiny_pi.VOCABULARY},
        "vision_config": vision | {"num_attention_heads": 4, "vision_use_head": False},
        "projection_dim": 48,
        "image_token_id": tiny_pi.VOCABULARY,
    }
    config = upstream(family, "Config")(
        vlm_config=vlm,
        dit_config=gemma | {"hidden_size": 32},
        chunk_size=HORIZON,
        num_inference_steps=4,
        min_period=0.02,
    )
    model = upstream(family, "ForConditionalGeneration")(config)
    for name, parameter in model.named_parameters():
        scale = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.5
        parameter.data = scale * tiny_pi.random(name, *parameter.shape)
    model.save_pretrained(folder, **options)
    statistics = {
        f"{kind}_{name}": rows[name]
        for kind, rows in STATISTICS.items()
        for name in (names if family == "pi05" else names[:2])
    }
    pictures = transformers.SiglipImageProcessorPil(image_seq_length=16)
    processor = upstream(family, "Processor")
    processor(pictures, tiny_pi.tokenizer(), chunk_size=HORIZON, **statistics).save_pretrained(
        folder
    )
    return folder


def theirs(family, folder):
    """Its processor has no inverse, so that is found from where it sends 0 and 1."""
    model, report = upstream(family, "ForConditionalGeneration").from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    processor, seen = (
        upstream(family, "Processor").from_pretrained(folder),
        tiny_pi.observation(SQUARE),
    )
    frames = [[image[row].numpy() for image in seen.images.values()] for row in range(3)]
    inputs = processor(frames, seen.instructions, state=seen.state, padding="longest")
    drawn = model.sample_actions(**inputs, noise=NOISE)[..., :7]
    zero, one = (processor.normalize(torch.full((7,), x), "actions") for x in (0.0, 1.0))
    return (drawn - zero) / (one - zero)


@pytest.mark.parametrize(
    "options",
    [{}, {"save_original_format": False, "max_shard_size": "200KB", "names": ("mean", "std")}],
    ids=["usual", "own names, shards and z-scores"],
)
def test_what_it_saves_loads(family, tmp_path, options):
    folder = save(family, tmp_path, **options)
    assert_near(actions(build(family, folder)), theirs(family, folder))


@pytest.mark.parametrize("mode", ["lora", "full"])
def test_it_loads_our_export(family, tmp_path, mode):
    policy = build(family, save(family, tmp_path / "in"), tuning=Tuning(mode), steps=3)
    out = export(tiny_pi.train(policy), tmp_path / "out")
    assert_near(actions(policy), theirs(family, out))


def test_a_model_without_a_processor_gets_one_with_fresh_statistics(family, tmp_path):
    folder = save(family, tmp_path / "in")
    (folder / "processor_config.json").unlink()
    with pytest.raises(HoneError, match=r"'actions' in .*processor_config.json lacks"):
        build(family, folder)
    policy = build(family, folder, statistics="fresh")
    policy.fit_demonstrations(tiny_pi.episodes())
    out = export(tiny_pi.train(policy), tmp_path / "out")
    assert_near(actions(policy), theirs(family, out))


def test_what_hone_would_not_reproduce_is_refused(family, tmp_path):
    folder = save(family, tmp_path)
    with pytest.raises(HoneError, match="no unnorm_key 'droid'"):
        build(family, folder, unnorm_key="droid")
    edit(folder / "processor_config.json", image_processor={"image_mean": [0.48, 0.45, 0.4]})
    with pytest.raises(HoneError, match="image_mean"):
        build(family, folder)
    edit(folder / "config.json", dit_config={"rope_parameters": {"rope_theta": 1e6}})
    with pytest.raises(HoneError, match="rope_parameters"):
        build(family, folder)


def test_the_full_size_fits(family, tmp_path):
    config = upstream(family, "Config")()
    with torch.device("meta"):
        stored = upstream(family, "ForConditionalGeneration")(config).state_dict()
    settings = PiTransformersLayout(tmp_path, json.loads(config.to_json_string())).settings
    architecture = keys.measure(stored, settings, "full")
    keys.load(stored, architecture, "full")
    shapes = tiny_pi.shapes(family, tiny_pi.FULL, 257152)
    openpis = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    assert architecture == keys.measure(openpis, settings, "full")
