"""Hone's simulator as Stable-Baselines3's vector envs. A step of theirs is a chunk of actions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecTransposeImage,
)
from torch import Tensor

from algos.on_policy.gae import chunk_returns
from algos.rollout.starts import Purpose, RoundRobin
from sims.env import Env
from sims.tabletop import TabletopConfig
from vla.policy import Tensors
from vla.transforms import Rescale

Kind = Literal["DummyVecEnv", "SubprocVecEnv", "batched"]
Arrays = dict[str, NDArray[Any]]
Info = dict[str, Any]
_STARTS_EACH = 2**20
"""The numbers of training starts that are set aside for each single env."""


def sentences(env: Env) -> list[str]:
    """Every instruction. SB3's observations hold no text, so they hold a place in this list."""
    said = (text for task in env.tasks for text in (task.instruction, *task.wordings()))
    return list(dict.fromkeys(said))


class Chunks:
    """An Env in arrays, which rolls out Hone's training starts from number `first`."""

    def __init__(self, env: Env, chunk: int, gamma: float, seed: int, first: int = 0) -> None:
        self.env, self._gamma, self._next = env, gamma, first
        self._picker = RoundRobin(env.tasks, Purpose.TRAINING, seed, reword=True)
        self._places = {text: place for place, text in enumerate(sentences(env))}
        spec = env.spec
        self._rescale = Rescale(spec.action.low, spec.action.high)
        sizes = {"state": spec.state_size, "privileged": env.privileged().shape[1], "sentence": 1}
        self.action_space = spaces.Box(-1, 1, (chunk * spec.action_size,), np.float32)
        self.observation_space = spaces.Dict(
            {c.name: spaces.Box(0, 255, (c.height, c.width, 3), np.uint8) for c in spec.cameras}
            | {key: spaces.Box(-np.inf, np.inf, (size,), np.float32) for key, size in sizes.items()}
        )

    def reset(self, mask: Tensor | None = None) -> None:
        count = self.env.num_envs if mask is None else int(mask.sum())
        self.env.reset(self._picker.pick(self._next, count), mask)
        self._next += count

    def step(self, actions: NDArray[np.float32]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each env's reward, discounted within the chunk, its two endings, and the actions run."""
        shape = (self.env.num_envs, -1, self.env.spec.action_size)
        step = self.env.step(self._rescale.inverse(torch.from_numpy(actions).reshape(shape)))
        rewards = chunk_returns(step.reward, step.ran, self._gamma)[0]
        return rewards, step.terminated.any(1), step.truncated.any(1), step.ran.sum(1)

    def observe(self, mask: Tensor | None = None) -> Arrays:
        seen, privileged = self.env.observe(mask), self.env.privileged()
        places = torch.tensor([[float(self._places[text])] for text in seen.instructions])
        rest = {"privileged": privileged if mask is None else privileged[mask], "sentence": places}
        return {key: x.numpy() for key, x in {**seen.images, "state": seen.state, **rest}.items()}


class Single(gymnasium.Env[Arrays, NDArray[np.float32]]):
    """A batch of one, for SB3's own vector envs."""

    def __init__(
        self, sim: TabletopConfig, chunk: int, gamma: float, seed: int, rank: int, *, alone: bool
    ) -> None:
        """`alone` says that it has a process to itself."""
        if alone:
            torch.set_num_threads(1)
        env = replace(sim, num_envs=1).build(1)
        self._chunks = Chunks(env, chunk, gamma, seed, rank * _STARTS_EACH)
        self.observation_space = self._chunks.observation_space  # type: ignore[assignment]
        self.action_space = self._chunks.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Arrays, Info]:
        self._chunks.reset()
        return _row(self._chunks.observe(), 0), {}

    def step(self, action: NDArray[np.float32]) -> tuple[Arrays, float, bool, bool, Info]:
        reward, terminated, truncated, ran = self._chunks.step(action)
        seen = _row(self._chunks.observe(), 0)
        return seen, float(reward), bool(terminated), bool(truncated), {"steps": int(ran)}

    def close(self) -> None:
        self._chunks.env.close()


class Batched(VecEnv):
    """The whole batch at once. It renders a last observation only where PPO will read it."""

    render_mode = None

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        super().__init__(chunks.env.num_envs, chunks.observation_space, chunks.action_space)

    def reset(self) -> Arrays:
        self._chunks.reset()
        return self._chunks.observe()

    def step_async(self, actions: NDArray[np.float32]) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Arrays, NDArray[Any], NDArray[Any], list[Info]]:
        rewards, terminated, truncated, ran = self._chunks.step(self._actions)
        infos: list[Info] = [{"steps": steps} for steps in ran.tolist()]
        if truncated.any():
            last = self._chunks.observe(truncated)
            for place, row in enumerate(truncated.nonzero()[:, 0].tolist()):
                infos[row]["TimeLimit.truncated"] = True
                infos[row]["terminal_observation"] = _row(last, place)
        if (done := terminated | truncated).any():
            self._chunks.reset(done)
        return self._chunks.observe(), rewards.numpy(), done.numpy(), infos

    def close(self) -> None:
        self._chunks.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("The envs of a batch are not objects.")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        raise NotImplementedError("The envs of a batch are not objects.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


class FeatureEnv(VecEnvWrapper):
    """Runs the frozen vision once for each observation, so that PPO stores only its features."""

    def __init__(self, venv: VecEnv, see: Callable[[Tensors], Tensor], width: int) -> None:
        super().__init__(venv, spaces.Box(-np.inf, np.inf, (width,), np.float32))
        self._see = see

    def reset(self) -> NDArray[np.float32]:
        return self._features(self.venv.reset())

    def step_wait(self) -> tuple[NDArray[np.float32], NDArray[Any], NDArray[Any], list[Info]]:
        seen, rewards, dones, infos = self.venv.step_wait()
        if ended := [info for info in infos if "terminal_observation" in info]:
            last = [info["terminal_observation"] for info in ended]
            features = self._features({key: np.stack([x[key] for x in last]) for key in last[0]})
            for info, own in zip(ended, features, strict=True):
                info["terminal_observation"] = own
        return self._features(seen), rewards, dones, infos

    def _features(self, seen: Any) -> NDArray[np.float32]:
        return self._see({key: torch.from_numpy(x) for key, x in seen.items()}).numpy()


def vector_env(
    kind: Kind, count: int, sim: TabletopConfig, chunk: int, gamma: float, seed: int, cores: int
) -> VecEnv:
    """`gamma` is for one action."""
    venv: VecEnv
    if kind == "batched":
        venv = Batched(Chunks(replace(sim, num_envs=count).build(cores), chunk, gamma, seed))
    else:
        apart = kind == "SubprocVecEnv"
        makers: list[Callable[[], gymnasium.Env[Any, Any]]] = [
            partial(Single, sim, chunk, gamma, seed, rank, alone=apart) for rank in range(count)
        ]
        venv = SubprocVecEnv(makers) if apart else DummyVecEnv(makers)
    # The vision takes channels last. Without this, SB3 would turn the frames round itself.
    return VecTransposeImage(venv, skip=True)


def _row(arrays: Arrays, row: int) -> Arrays:
    return {key: array[row] for key, array in arrays.items()}
