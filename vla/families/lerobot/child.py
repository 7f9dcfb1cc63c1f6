"""A policy under LeRobot's own interpreter. Of Hone, it may import only `vla.ipc`.

The first message has the settings, and its answer describes the policy. Then each request gets one
answer. Tensors travel as safetensors.
"""
# mypy: disable-error-code="import-not-found"

import socket
import traceback
from typing import Any


class LeRobotRunner:
    def __init__(self, folder: str, device: str, settings: dict[str, str], threads: int) -> None:
        import torch
        from lerobot import processor
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies import factory
        from lerobot.utils import import_utils

        torch.set_num_threads(threads)
        if hasattr(import_utils, "register_third_party_plugins"):
            import_utils.register_third_party_plugins()
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        overrides = [f"--{key}={value}" for key, value in {**settings, "device": device}.items()]
        self.config = config = PreTrainedConfig.from_pretrained(folder, cli_overrides=overrides)
        self.before, self.after = factory.make_pre_post_processors(
            config, folder, preprocessor_overrides={"device_processor": {"device": config.device}}
        )
        cls = factory.get_policy_class(config.type)
        self.policy = cls.from_pretrained(folder, config=config, strict=True).eval()
        self.amp = torch.autocast(torch.device(config.device).type, enabled=config.use_amp)
        self.chunk: int | None
        """If a chunk depends on the present observation alone. Otherwise it goes step by step."""
        try:
            self.chunk = self.policy.chunk_inference_spec().execution_steps
        except (AttributeError, NotImplementedError, ValueError):
            # An older LeRobot, or a policy that offers no such chunk.
            self.chunk = None
            if hasattr(processor, "bind_relative_anchor"):
                processor.bind_relative_anchor(self.policy, self.before)

    def describe(self) -> dict[str, Any]:
        features = {**self.config.input_features, **self.config.output_features}
        renames: dict[str, str] = {}
        sizes: dict[str, int] = {}
        unmeasured = []
        for step in [*self.before.steps, *self.after.steps]:
            renames.update(getattr(step, "rename_map", {}))
            if not hasattr(step, "norm_map"):
                continue
            stored = [(*key.rsplit(".", 1), t) for key, t in step.state_dict().items()]
            held = {key: tensor.numel() for key, name, tensor in stored if name != "count"}
            sizes.update(held)
            only = getattr(step, "normalize_observation_keys", None)
            for key, feature in step.features.items():
                wanted = step.norm_map.get(feature.type, "IDENTITY") != "IDENTITY"
                if wanted and key not in held and (only is None or key in {*only, "action"}):
                    unmeasured.append(key)
        return {
            "features": {k: {"type": f.type.value, "shape": f.shape} for k, f in features.items()},
            "renames": renames,
            "sizes": sizes,
            "unmeasured": unmeasured,
            "chunk": self.chunk,
        }

    def begin(self, seed: int) -> None:
        import torch

        torch.manual_seed(seed)
        for part in (self.policy, self.before, self.after):
            part.reset()

    def act(self, tensors: dict[str, Any], tasks: list[str]) -> Any:
        """[B, C, A]."""
        import torch

        batch = {
            key: x.permute(0, 3, 1, 2).contiguous() / 255 if x.dtype == torch.uint8 else x
            for key, x in tensors.items()
        }
        decide = self.policy.predict_action_chunk if self.chunk else self.policy.select_action
        with torch.inference_mode(), self.amp:
            output = decide(self.before({**batch, "task": tasks}))
        actions = self.after((output if torch.is_tensor(output) else output["action"]).clone())
        actions = actions[:, : self.chunk] if self.chunk else actions[:, None]
        return actions.float().cpu().contiguous()


def serve(channel: socket.socket) -> None:
    from vla.ipc.messages import receive, send  # Not at the top: a test runs this file alone.

    try:
        runner = LeRobotRunner(**receive(channel))
        from safetensors.torch import load, save

        send(channel, runner.describe())
        while True:
            request, results = receive(channel), {}
            if "seed" in request:
                runner.begin(request["seed"])
            else:
                results["actions"] = runner.act(load(request["tensors"]), request["tasks"])
            send(channel, {"tensors": save(results)})
    except Exception as error:
        cause = "".join(traceback.format_exception_only(type(error), error))
        lacks = error.name if isinstance(error, ImportError) else None
        send(channel, {"failure": cause, "lacks": lacks})
