"""GR00T N1.7, from LeRobot's layout or NVIDIA's, and to LeRobot's."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn import functional

from vla.errors import HoneError
from vla.families.flow import FlowFamily
from vla.families.groot.config import GrootConfig
from vla.families.groot.head import Context
from vla.families.groot.images import Patcher
from vla.families.groot.layout import GrootLayout
from vla.families.groot.network import GrootNetwork, for_lerobot, of_embodiment, read_vlm
from vla.families.groot.prompt import Prompter
from vla.observation import Observation
from vla.policy import Tensors, moved, nest, unnest
from vla.pretrained.weights import empty, load_into, merged, read_weights, write_weights
from vla.spec import Spec
from vla.transfer import send

_SLACK = 1e-3
"""In buckets. It keeps a time that float32 has rounded down out of the bucket below."""


class Groot(FlowFamily):
    """The action head always learns, as in LeRobot, but of all embodiments only the robot's.

    `encode` goes as far as the frozen part does: to the VLM's output, to the vision tower's if the
    language model learns, or nowhere if the vision tower does.
    """

    config: GrootConfig

    def __init__(self, config: GrootConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self._layout = layout = GrootLayout(self.folder, config := self.config)
        architecture = layout.architecture
        if len(self.state_columns) > architecture.max_state_dim:
            raise HoneError(
                f"{config.source} has room for {architecture.max_state_dim} state dimensions, and "
                f"this robot has {len(self.state_columns)}. Choose fields with policy.state."
            )
        layout.attach(self)
        self.set_chunk(layout.horizon, layout.executed)

        vlm, cameras = read_vlm(layout.vlm), {camera.name: camera for camera in self.spec.cameras}
        self._patch = Patcher(layout.vlm, layout.geometry)
        self._shown = list(self.cameras.values()) * layout.repeats
        self._grids = torch.tensor([self._patch.grid(*cameras[n].shape[:2]) for n in self._shown])
        sizes = (self._grids.prod(1) // self._patch.merged).tolist()
        formalize = layout.packing.formalize_language
        self._prompt = Prompter(
            layout.vlm, vlm.image_token_id, sizes, config.max_tokens, formalize=formalize
        )
        with empty():
            self.model = GrootNetwork(architecture, vlm, config.tuning)
        weights = of_embodiment(read_weights(self.folder), layout.index, config.source)
        load_into(self.model, weights, config.source)
        self._tune()
        self._positions = self.model.positions(self._prompt([""]), self._grids)
        self.width = architecture.backbone_embedding_dim + architecture.diffusion_model_cfg.width
        padded = architecture.max_action_dim
        self.set_flow(padded=padded, steps=layout.steps, hidden=architecture.hidden_size)
        # It denoises the whole of the model's horizon, though fewer actions may have been trained.
        self._sampler = replace(self._sampler, predicted=(architecture.action_horizon, padded))
        self.noise_shape = self._sampler.noise_shape

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        observation = self.default_instruction(observation)
        frames = {name: observation.images[name] for name in self.cameras.values()}
        inputs = nest("frames", frames) | moved(self._prompt(observation.instructions), self.device)
        with self.config.tuning.autocast(self.device):
            if not self.config.tune_vision:
                inputs = self._see(inputs)
            if self.config.tuning.mode == "frozen":
                inputs = self._read(inputs)
        return inputs | {"state": observation.state}

    def prefix(self, encoded: Tensors) -> tuple[Context, Tensor]:
        state = self.embodiment.model_state(encoded["state"])
        if "tokens" not in encoded:
            encoded = self._read(encoded if "images" in encoded else self._see(encoded))
        tokens, mask, is_image = encoded["tokens"], encoded["mask"], encoded["is_image"]
        return self.model.action_head.context(tokens, mask, is_image, state)

    def velocity(self, prefix: Context, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """GR00T's own time runs the other way, from noise at 0, in whole buckets."""
        step = ((1 - time) * self._layout.architecture.num_timestep_buckets + _SLACK).floor()
        velocity, hidden = self.model.action_head(prefix, x, step)
        return -velocity, hidden

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        """As GR00T was trained: at its times, and with no loss on padded steps or dimensions."""
        architecture, (steps, size) = self._layout.architecture, actions.shape[1:]
        actions = self.embodiment.from_robot(actions, encoded["state"])
        horizon, width = self.noise_shape[1:]
        actions = functional.pad(actions, (0, width - size, 0, horizon - steps))
        noise = torch.randn_like(actions)
        drawn = Beta(architecture.noise_beta_alpha, architecture.noise_beta_beta)
        time = 1 - architecture.noise_s * (
            1 - send(drawn.sample((len(actions), 1)), actions.device)
        )
        x = torch.lerp(actions, noise, time[..., None])
        velocity = self._field(self._prefix(encoded)[0], x[:, None], time)[0][:, 0]
        return (velocity - (noise - actions))[:, :steps, :size].square().mean(-1)

    def write(self, folder: Path) -> None:
        """Weights that were not trained keep their values and dtype."""
        self._layout.write(folder, self, self._sampler.steps)
        trained = {name for name, p in self.model.named_parameters() if p.requires_grad}
        trained |= {name.partition(".lora_")[0] + ".weight" for name in trained}
        changed = {name: t for name, t in merged(self.model).items() if name in trained}
        write_weights(folder, for_lerobot(read_weights(self.folder), changed, self._layout.index))

    def _tune(self) -> None:
        tuning, vision, text = (
            self.config.tuning,
            self.model.vlm.visual,
            self.model.vlm.language_model,
        )
        tuning.train(self.model.action_head)
        tuning.freeze(text.embed_tokens)
        tuning.tune(text.layers)
        (tuning.tune if self.config.tune_vision else tuning.freeze)(vision)
        tuning.wrap([*vision.blocks, *text.layers])

    def _see(self, inputs: Tensors) -> Tensors:
        frames = unnest("frames", inputs)
        patches = self._patch([frames[name] for name in self._shown])
        prompt = {key: inputs[key] for key in ("ids", "mask", "is_image")}
        return prompt | {"images": self.model.see(patches, self._grids)}

    def _read(self, inputs: Tensors) -> Tensors:
        tokens = self.model.read(inputs, inputs["images"], self._positions)
        return {"tokens": tokens, "mask": inputs["mask"], "is_image": inputs["is_image"]}
