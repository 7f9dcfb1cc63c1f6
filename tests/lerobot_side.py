"""Runs under LeRobot's interpreter: makes tiny policies and datasets with its code, and uses them.

Each line of stdin is a call in JSON, and gets a line in answer.
"""

import json
import os
import runpy
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch
from lerobot import processor
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature, PreTrainedConfig
from lerobot.envs.utils import preprocess_observation
from lerobot.policies import factory
from safetensors.torch import load_file, save_file


def save(folder, kind, settings, cameras, state, action, renames=None, absolute=None, unseen=()):
    """`state` and `action` have a (centre, spread) a dimension. `unseen` cameras have none."""
    torch.manual_seed(0)
    config = _config(kind, settings, cameras, len(state), len(action))
    policy = factory.get_policy_class(kind)(config)
    for name, weight in policy.named_parameters():
        if kind == "smolvla":  # So large that attention is far from even, and every input counts.
            fan_in = weight[0].numel() if weight.ndim > 1 else 25
            weight.data.normal_(float("norm" in name and "weight" in name), fan_in**-0.5)
    statistics = {"observation.state": _statistics(state), "action": _statistics(action)}
    for key in cameras.keys() - set(unseen):
        statistics[key] = {k: v[:, None, None] for k, v in _statistics([(0.4, 0.2)] * 3).items()}
    before, after = factory.make_pre_post_processors(config, dataset_stats=statistics)
    before.steps[0].rename_map = renames or {}
    if absolute is not None:
        names = [f"joint{i}" for i in range(len(action))]
        step = processor.RelativeActionsProcessorStep(True, absolute, names)
        before.steps = [*before.steps[:-1], step, before.steps[-1]]
        after.steps = [after.steps[0], processor.AbsoluteActionsProcessorStep(True), after.steps[1]]
    if kind == "groot":
        encode = next(step for step in before.steps if hasattr(step, "model_name"))
        encode.model_name, encode.image_target_size = config.base_model_path + "-vlm", [32, 32]
        encode.image_crop_size = [28, 28]
    for part in (policy, before, after):
        part.save_pretrained(folder)


def groot(function, *arguments):
    """A function of lerobot_groot.py."""
    return runpy.run_path(Path(__file__).with_name("lerobot_groot.py"))[function](*arguments)


def robometer(function, *arguments):
    """A function of lerobot_robometer.py."""
    return runpy.run_path(Path(__file__).with_name("lerobot_robometer.py"))[function](*arguments)


def groot_base(folder):
    """What a GR00T policy is built from, with a Qwen3-VL of its own."""
    import transformers as hf
    from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config
    from tokenizers.pre_tokenizers import ByteLevel

    marks = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    letters = {letter: i for i, letter in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = hf.Qwen2Tokenizer(vocab=letters, merges=[], additional_special_tokens=marks)
    tokenizer.chat_template = (
        "{% for part in messages[0].content %}"
        "{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}"
    )
    names = ("vision_start", "vision_end", "image", "video")
    ids = zip(names, tokenizer.convert_tokens_to_ids(marks), strict=True)
    sizes = {"hidden_size": 32, "intermediate_size": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    rotary = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    vlm = hf.Qwen3VLConfig(
        text_config=sizes
        | heads
        | {"num_hidden_layers": 1, "vocab_size": 300, "rope_parameters": rotary},
        vision_config=sizes
        | {
            "depth": 1,
            "num_heads": 2,
            "out_hidden_size": 32,
            "deepstack_visual_indexes": [0],
            "num_position_embeddings": 4,
        },
        **{f"{name}_token_id": number for name, number in ids},
    )
    images = hf.Qwen2VLImageProcessor(patch_size=16, min_pixels=32 * 32, max_pixels=32 * 32)
    for part in (vlm, tokenizer, images, hf.Qwen3VLVideoProcessor()):
        part.save_pretrained(f"{folder}-vlm")
    small = {"num_layers": 4, "num_attention_heads": 2, "attention_head_dim": 16, "output_dim": 32}
    config = GR00TN17Config(
        model_name=f"{folder}-vlm",
        select_layer=1,
        backbone_embedding_dim=32,
        hidden_size=32,
        input_embedding_dim=32,
        diffusion_model_cfg=GR00TN17Config().diffusion_model_cfg | small,
        vl_self_attention_cfg={"num_layers": 0},
        dtype="float32",
    )
    GR00TN17(config, load_backbone_weights=False).save_pretrained(folder)


def full_size(cameras):
    """The shape of each weight of a real SmolVLA, and whether LeRobot trains it."""
    with torch.device("meta"):
        policy = factory.get_policy_class("smolvla")(_config("smolvla", {}, cameras, 6, 6))
    weights = policy.state_dict(keep_vars=True)
    return {name: (weight.shape, weight.requires_grad) for name, weight in weights.items()}


def chunk(folder, inputs, tasks):
    """The actions for a file's observations and noise, worked out in float32."""
    policy, before, after = _load(folder)
    policy.float().load_state_dict(load_file(Path(folder) / "model.safetensors"))
    given = load_file(inputs)
    noise = given.pop("noise")
    actions = policy.predict_action_chunk(before(_observation(given, tasks)), noise=noise)
    return after(actions)[:, : policy.config.n_action_steps].tolist()


def select_chunk(folder, inputs):
    """The chunk that LeRobot's own loop executes after a history [B, T, ...] of observations.

    "noise" is where a diffusion starts, and then the noise of each of its steps.
    """
    from diffusers.schedulers import scheduling_ddpm

    policy, before, after = _load(folder)
    given = load_file(inputs)
    noise, steps = given.pop("noise"), given["state"].shape[1]
    options = {"noise": noise[:, 0]} if policy.name == "diffusion" else {}
    for step in range(steps):
        draws = iter(noise.unbind(1)[1:])
        getattr(policy, "_queues", {}).get("action", []).clear()
        batch = before(_observation({key: x[:, step] for key, x in given.items()}, ["go"]))
        count = policy.config.n_action_steps if step == steps - 1 else 1
        with mock.patch.object(scheduling_ddpm, "randn_tensor", lambda *_, d=draws, **__: next(d)):
            actions = [after(policy.select_action(dict(batch), **options)) for _ in range(count)]
    return torch.stack(actions, 1).tolist()


def act_losses(folder, inputs):
    """ACT's KL divergence for a batch, and its L1 loss if the latent is its mean."""
    policy, before, _ = _load(folder, {"dropout": 0})
    given = load_file(inputs)
    actions = given.pop("action")
    batch = before(_observation(given, ["go"]) | {"action": actions})
    batch["action_is_pad"] = torch.zeros(actions.shape[:2], dtype=torch.bool)
    with mock.patch.object(torch, "randn_like", torch.zeros_like):
        return policy.train()(batch)[1]


def replay(folder, waves, settings=None):
    """LeRobot's own loop, for each wave: a file of observations [T, B, ...], tasks and a seed."""
    policy, before, after = _load(folder, settings)
    results = []
    for file, tasks, seed in waves:
        for part in (policy, before, after):
            part.reset()
        torch.manual_seed(seed)
        given, actions = load_file(file), []
        for step in range(len(given["state"])):
            observation = _observation({key: x[step] for key, x in given.items()}, tasks)
            with torch.inference_mode():
                action = policy.select_action(before(observation))
            actions.append(after(action).tolist())
        results.append(actions)
    return results


def describe(folder):
    """What Hone's child says of a checkpoint, without the wait for a new interpreter."""
    child = runpy.run_path(Path(__file__).parents[1] / "vla/families/lerobot/child.py")
    return child["LeRobotRunner"](folder, "cpu", {}, 1).describe()


def read_dataset(root, out):
    """Every row as LeRobot gives it to a learner. The frames go into the file `out`."""
    dataset = _dataset(root)
    cameras, pictures, rows = dataset.meta.camera_keys, {}, []
    for start in range(0, len(dataset), 500):
        for item in dataset.__getitems__(range(start, min(start + 500, len(dataset)))):
            for key in cameras:
                pictures.setdefault(key, []).append(item.pop(key).permute(1, 2, 0))
            rows.append({key: x if key == "task" else x.tolist() for key, x in item.items()})
    save_file({key: torch.stack(frames) for key, frames in pictures.items()}, out)
    stats = {k: {n: x.tolist() for n, x in own.items()} for k, own in dataset.meta.stats.items()}
    return {"rows": rows, "stats": stats, "fps": dataset.fps}


def read_subtasks(root):
    """Each row's task, and the sub-task that LeRobot finds active at its time."""
    from lerobot.datasets.language_render import active_at

    def subtask(item):
        time, rows = item["timestamp"].item(), item["language_persistent"]
        return (active_at(time, persistent=rows, style="subtask") or {"content": ""})["content"]

    dataset = _dataset(root)
    return [(item["task"], subtask(item)) for item in map(dataset.__getitem__, range(len(dataset)))]


def read_frames(root, out):
    """The first camera's frames, an episode at a time, by LeRobot's own windows of time."""
    meta = _dataset(root).meta
    key, steps = meta.camera_keys[0], meta.episodes[0]["length"]
    dataset = _dataset(root, delta_timestamps={key: [step / meta.fps for step in range(steps)]})
    frames = [dataset[episode["dataset_from_index"]][key] for episode in meta.episodes]
    save_file({key: torch.cat(frames).permute(0, 2, 3, 1).contiguous()}, out)


def write_dataset(root, files, tasks, fps, kinds):
    """A file of columns for each episode. `kinds` says which are a "video" or an "image"."""
    from lerobot.datasets import LeRobotDataset

    episodes = [{k: x.numpy() for k, x in load_file(file).items()} for file in files]
    features = {
        key: {"dtype": kinds.get(key, x.dtype.name), "shape": x.shape[1:]}
        | {"names": ["height", "width", "channels"] if key in kinds else None}
        | ({"info": {"is_depth_map": True}} if key in kinds and x.shape[-1] == 1 else {})
        for key, x in episodes[0].items()
    }
    dataset = LeRobotDataset.create("local/test", fps, features, root, video_backend="pyav")
    for episode, task in zip(episodes, tasks, strict=True):
        for step in range(len(episode["action"])):
            dataset.add_frame({key: x[step] for key, x in episode.items()} | {"task": task})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def edit_dataset(root, out, delete):
    """The dataset twice over, without the episodes `delete`."""
    from lerobot.datasets import dataset_tools

    twice = dataset_tools.merge_datasets([_dataset(root)] * 2, "local/twice", f"{out}-twice")
    dataset_tools.delete_episodes(twice, delete, out)


def _dataset(root, **options):
    from lerobot.datasets import LeRobotDataset

    return LeRobotDataset("local/test", root, video_backend="pyav", return_uint8=True, **options)


def _config(kind, settings, cameras, state, action):
    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, *size)) for key, size in cameras.items()}
    config = factory.make_policy_config(
        kind,
        input_features=inputs | {"observation.state": PolicyFeature(FeatureType.STATE, (state,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (action,))},
        device="cpu",
        **{key: tuple(x) if isinstance(x, list) else x for key, x in settings.items()},
    )
    modes = config.normalization_mapping
    config.normalization_mapping = {key: NormalizationMode(mode) for key, mode in modes.items()}
    return config


def _statistics(dimensions):
    centre, spread = torch.tensor(dimensions).T
    places = {"min": -3, "q01": -2, "q10": -1, "mean": 0.1, "q90": 1.2, "q99": 2.1, "max": 2.5}
    rows = {name: centre + place * spread for name, place in places.items()}
    return rows | {"std": spread.clone(), "count": torch.tensor([100.0])}


def _load(folder, settings=None):
    overrides = [f"--{key}={value}" for key, value in (settings or {}).items()]
    config = PreTrainedConfig.from_pretrained(folder, cli_overrides=overrides)
    policy = factory.get_policy_class(config.type).from_pretrained(
        folder, config=config, strict=True
    )
    before, after = factory.make_pre_post_processors(config, folder)
    processor.bind_relative_anchor(policy, before)
    return policy, before, after


def _observation(given, tasks):
    pixels = {name: image.numpy() for name, image in given.items() if name != "state"}
    raw = {"pixels": pixels, "agent_pos": given["state"].numpy()}
    return preprocess_observation(raw) | {"task": tasks}


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # LeRobot prints.
    for line in sys.stdin:
        function, arguments, options = json.loads(line)
        try:
            answer = {"result": globals()[function](*arguments, **options)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)
