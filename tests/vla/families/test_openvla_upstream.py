"""OpenVLA and OpenVLA-OFT against numbers that their own code gave for the same small models.

They were taken with upstream's pins: torch 2.2.0, timm 0.9.10, TensorFlow 2.15 and transformers
4.40.1, or OFT's fork of it. The JSON file has the start of the first scene's first action and of
the second's last, and each scene's mean log-probability among action tokens.
"""

import hashlib
import json
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests import tiny_openvla as tiny
from tests.families import draw
from vla.families.openvla.heads import Regressor
from vla.families.openvla.images import ImageConfig
from vla.families.openvla.layout import read_architecture
from vla.families.openvla.model import Prismatic
from vla.families.openvla.oft import OFTConfig
from vla.families.openvla.policy import OpenVLAConfig
from vla.families.openvla.vision import GeluMlp
from vla.pretrained.tuning import Tuning
from vla.pretrained.weights import read_weights

UPSTREAM = json.loads(Path(__file__).with_suffix(".json").read_text())
LIBERO, SQUARE, WIDE = (tiny.robot(frame=frame) for frame in ((256, 256), (224, 224), (480, 640)))
ALOHA = tiny.robot(14, 14, ("top", "left_wrist", "right_wrist"), (120, 160), joints=True)
PLAIN = ImageConfig(jpeg=False, resize="bicubic", center_crop=False)
TWO_ARMS = {"wrists": 2, "horizon": 25, "normalization": "min_max"}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openvla")
    return {
        "tokens": str(tiny.write(folder / "tokens")),
        "l1": str(tiny.write(folder / "l1", l1=True)),
        "aloha": str(tiny.write(folder / "aloha", l1=True, size=14, state=14, joints=True)),
    }


def gap(policy, case, observation=None):
    """The largest difference from upstream's numbers."""
    _, sample = draw(policy.eval(), observation or tiny.observation(policy.spec), explore=False)
    ours = {
        "first": sample.actions[0, 0, :7],
        "last": sample.actions[1, -1, :7],
        "log_prob": sample.log_prob.mean((1, 2)),
    }
    return max((ours[k] - torch.tensor(values)).abs().max() for k, values in UPSTREAM[case].items())


@pytest.mark.parametrize(
    ("case", "family", "source", "spec", "options"),
    [
        ("openvla", OpenVLAConfig, "tokens", LIBERO, {}),
        ("openvla, processor alone", OpenVLAConfig, "tokens", WIDE, {"images": PLAIN}),
        ("tokens", OFTConfig, "tokens", LIBERO, {}),
        ("tokens, as RLinf", OFTConfig, "tokens", SQUARE, {"images": PLAIN, "stop_token": False}),
        ("l1", OFTConfig, "l1", LIBERO, {}),
        ("l1, no resizing", OFTConfig, "l1", SQUARE, {}),
        ("l1, two arms", OFTConfig, "aloha", ALOHA, TWO_ARMS),
    ],
)
def test_actions_are_upstreams(sources, case, family, source, spec, options):
    assert gap(family(source=sources[source], **options).build(spec), case) < 1e-4


@pytest.mark.parametrize(
    ("case", "family", "options"),
    [
        ("openvla", OpenVLAConfig, {"images": ImageConfig(jpeg=False)}),
        ("tokens", OFTConfig, {"stop_token": False}),
        ("l1", OFTConfig, {"images": ImageConfig(center_crop=False)}),
        ("l1", OFTConfig, {"cameras": {"image": "wrist", "wrist": "agentview"}}),
        ("l1", OFTConfig, {"proprio": False}),
    ],
)
def test_the_comparison_sees_a_wrong_setting(sources, case, family, options):
    source = sources["l1" if case == "l1" else "tokens"]
    assert gap(family(source=source, **options).build(LIBERO), case) > 1e-3


def test_the_comparison_sees_a_wrong_prompt_or_mask(sources):
    policy, observation = OFTConfig(source=sources["l1"]).build(LIBERO), tiny.observation(LIBERO)
    spaced = [f"{instruction} " for instruction in observation.instructions]
    assert gap(policy, "l1", replace(observation, instructions=spaced)) > 1e-3
    read = policy.model.read
    policy.model.read = lambda *sequence, causal: read(*sequence, causal=True)
    assert gap(policy, "l1") > 1e-3


def test_an_adapter_is_merged_only_when_it_is_named(tmp_path):
    source = str(tiny.write(tmp_path))
    tiny.write_adapter(tmp_path / "lora_adapter")
    assert gap(OFTConfig(source=source).build(LIBERO), "tokens") < 1e-4
    adapted = OFTConfig(source=source, adapter=source).build(LIBERO)
    assert gap(adapted, "tokens, with an adapter") < 1e-4


@pytest.mark.parametrize(
    ("case", "family", "source", "mode"),
    [
        ("tuned openvla", OpenVLAConfig, "tokens", "lora"),
        ("tuned tokens", OFTConfig, "tokens", "full"),
        ("tuned l1", OFTConfig, "l1", "lora"),
    ],
)
def test_an_export_acts_as_it_does_upstream(sources, tmp_path, case, family, source, mode):
    config = family(source=sources[source], statistics="fresh", tuning=Tuning(mode, lora_rank=4))
    policy = tiny.as_if_trained(config.build(LIBERO))
    policy.export(tmp_path)
    assert gap(policy, case) < 1e-4
    assert gap(family(source=str(tmp_path)).build(LIBERO), case) < 1e-4
    assert read_weights(tmp_path).keys() == read_weights(Path(sources[source])).keys()
    statistics = json.loads((tmp_path / "dataset_statistics.json").read_text())
    assert json.loads((tmp_path / "config.json").read_text())["norm_stats"] == statistics
    assert statistics["hone"]["action"]["mask"] == [True] * 6 + [False]


@pytest.mark.parametrize(
    ("spec", "checksums"),
    [
        (LIBERO, [4018401495, 1829135582, 1599037232]),
        (WIDE, [1358025287, 3222370541, 2567176062]),
        (ALOHA, [2368585983, 3903055348, 2998262930]),
    ],
)
def test_images_are_tensorflows_and_pillows_to_the_bit(spec, checksums):
    frames = tiny.observation(spec).images[spec.cameras[0].name][:1]
    configs = (ImageConfig(center_crop=False), ImageConfig(), PLAIN)
    images = [config.prepare(frames, 224)[0].permute(1, 2, 0) for config in configs]
    assert [zlib.crc32(image.numpy().tobytes()) for image in images] == checksums


def test_full_size_names_and_shapes_are_upstreams(tmp_path):
    def summary(module, prefix=""):
        weights = module.state_dict(prefix=prefix)
        lines = "\n".join(sorted(f"{name} {list(t.shape)}" for name, t in weights.items()))
        count = sum(tensor.numel() for tensor in weights.values())
        return len(weights), count, hashlib.sha256(lines.encode()).hexdigest()[:16]

    tiny.write_settings(tmp_path, tiny.PUBLISHED)
    architecture = read_architecture(tmp_path)
    assert architecture.action_ids == range(31744, 32000)
    assert architecture.text.rms_norm_eps == 1e-6
    with torch.device("meta"):
        assert summary(Prismatic(architecture)) == (982, 7_541_237_184, "99212ba7b2a20bff")
        assert summary(Regressor(4096, 7), "model.") == (16, 151_117_831, "b5529660eca31953")
        assert summary(GeluMlp(8, 4096, 4096)) == (4, 16_818_176, "4864552a7fb32a67")
