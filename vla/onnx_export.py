"""A small policy as one ONNX file, from frames and state to actions in the robot's units."""

import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vla.agents.adapted import AdaptedConfig
from vla.backbones.vlm import VLMConfig
from vla.config import dump
from vla.errors import HoneError, require_extra, suggest
from vla.files import atomic, to_json
from vla.heads.tokens import TokenHead
from vla.modular import ModularConfig
from vla.onnx_graph import Decision
from vla.open_vocabulary.backbone import OpenVocabularyConfig
from vla.policy import Policy, PolicyConfig, Tensors
from vla.spec import Camera, Spec

FORMAT, VERSION = "hone-onnx", 1
OPSET = 18
TOLERANCE = 2e-3
"""On an action range of [-1, 1]. Features that are rounded to 16 bits account for most of it."""
_TRIALS = 16
_SERVE = "Give it to other programs with `hone serve`."


def require_exportable(config: PolicyConfig) -> None:
    """Raise, before any weights are loaded, unless it is one of Hone's small policies."""
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    parts = [config.base, config.encoder] if isinstance(config, AdaptedConfig) else [config]
    for part in parts:
        backbone = part.backbone if isinstance(part, ModularConfig) else part
        if isinstance(backbone, PolicyConfig | VLMConfig | OpenVocabularyConfig):
            raise HoneError(
                "ONNX export is for Hone's small policies: compact, general, keypoints and plain, "
                f"and an agent on one of them. This one has a {type(backbone).__name__}, whose "
                f"inputs are prepared outside any graph. {_SERVE}"
            )


def export(
    policy: Policy,
    file: Path,
    instructions: Sequence[str],
    frame_sizes: Mapping[str, tuple[int, int]] | None = None,
) -> dict[str, Any]:
    """Write `file`, if onnxruntime then acts as `policy` does. Returns what it takes and gives.

    `frame_sizes` are the height and width of any camera's frames that are larger than in training.
    """
    import onnx

    if not policy.accepts_blank and not all(text.strip() for text in instructions):
        raise HoneError("This policy needs an instruction, and one of these is blank.")
    cameras = _sized(policy.spec, frame_sizes or {})
    with torch.no_grad():
        decision = Decision(policy, instructions, cameras).eval()
        example = _needed(decision)
        model = _traced(decision, example)
    about = {
        "format": FORMAT,
        "version": VERSION,
        "spec": dump(policy.spec, Spec),
        "chunk": policy.chunk,
        "instructions": decision.instructions,
    }
    onnx.helper.set_model_props(model, {"hone": to_json(about)})
    with atomic(file) as partial:
        partial.write_bytes(model.SerializeToString())
        error = _checked(decision, partial, list(example))
    return {
        "inputs": {name: _signature(x) for name, x in example.items()},
        "outputs": decision.outputs,
        "instructions": decision.instructions,
        "error": error,
    }


def _sized(spec: Spec, sizes: Mapping[str, tuple[int, int]]) -> list[Camera]:
    cameras = {camera.name: camera for camera in spec.cameras}
    for name, (height, width) in sizes.items():
        if name not in cameras:
            raise HoneError(f"The policy has no camera {name!r}. {suggest(name, cameras)}")
        cameras[name].require_shrinkable(height, width)
        cameras[name] = cameras[name].sized(height, width)
    return list(cameras.values())


def _needed(decision: Decision) -> Tensors:
    """An example of its inputs, without those that could make no difference."""
    example = decision.example(0)
    if len(decision.instructions) == 1:
        del example["instruction"]
    others = (decision.example(seed)["noise"] for seed in range(1, _TRIALS))
    usual = decision(example)
    if all(all(map(torch.equal, usual, decision(example | {"noise": x}))) for x in others):
        del example["noise"]
    return example


def _traced(decision: Decision, example: Tensors) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    try:
        with _quiet():
            program = torch.onnx.export(
                decision,
                kwargs={"inputs": example},
                input_names=list(example),
                output_names=decision.outputs,
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        cause = re.sub(r"\s+", " ", str(root))[:200]
        if "linalg_eigh" in str(root):
            cause = "its 3D rotations go all the way round, and decoding those needs eigenvectors"
        raise HoneError(f"This policy has a step that ONNX lacks: {cause}. {_SERVE}") from error
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # Each node has a traceback, with local paths.
    for value in program.model.graph.inputs:
        value.metadata_props.clear()
    return program.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are on torch's internals. The check is what tells if it went well."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@torch.no_grad()
def _checked(decision: Decision, file: Path, names: Sequence[str]) -> float:
    """The largest difference from the policy on random inputs, with every instruction."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    try:
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no base.
        raise HoneError(f"onnxruntime cannot run this policy: {error!s:.300}\n{_SERVE}") from error
    policy, errors = decision.policy, []
    for seed in range(max(_TRIALS, 2 * len(decision.instructions))):
        inputs = decision.example(seed)
        wanted = decision.decide(inputs, decision.instructions[int(inputs["instruction"])])
        given = session.run(decision.outputs, {name: inputs[name].numpy() for name in names})
        apart = [
            policy.action_error(theirs, ours) if ours.ndim else (theirs - ours).abs()
            for theirs, ours in zip(map(torch.from_numpy, given), wanted, strict=True)
        ]
        errors.append(max(float(x.nan_to_num(torch.inf).max()) for x in apart))
    # Between two tokens that are all but equally likely, rounding decides.
    has_ties = any(isinstance(part, TokenHead) for part in policy.modules())
    if (worst := sorted(errors)[-1 - has_ties]) > TOLERANCE:
        raise HoneError(
            f"In onnxruntime the actions differ from the policy's by {worst:.2g}, on a range of "
            f"[-1, 1], and the limit is {TOLERANCE}. Nothing was written. {_SERVE}"
        )
    return max(errors)


def _signature(x: Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"
