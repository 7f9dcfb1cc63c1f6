"""A script that stands in for a person. It reads the simulator's true state, through its expert."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from algos.operators.operator import Operator, OperatorConfig
from sims.env import Env, HasExpert
from vla.config import Fraction, NonNegative, Positive
from vla.data.start import Start
from vla.errors import HoneError
from vla.transforms import Rescale

_STREAM = 4


@dataclass
class ScriptedConfig(OperatorConfig):
    patience: Annotated[int, Positive] = 2
    """It decides to step in when this many actions in a row have been wrong."""
    headway: float = 0.25
    """An action is wrong if it makes less than this share of the expert's motion, or if it sets
    the gripper the other way."""
    care: Annotated[float, NonNegative] = 0.1
    """The shortest motion of the expert's that it minds, where an action's range is [-1, 1]."""
    delay: Annotated[int, NonNegative] = 3
    """Its reaction time, in steps. The policy goes on meanwhile, and may right itself."""
    hold: Annotated[int, Positive] = 8
    """It keeps control for this many steps, and then until the policy would do right."""
    noise: Annotated[float, NonNegative] = 0.1
    """The spread of its hand, as a share of its motion along each axis."""
    fumble: Annotated[float, Fraction] = 0.0
    """The chance, at each step, that it sets the gripper the wrong way."""
    budget: Annotated[int, NonNegative] = 2000
    """The steps that it will take over in a whole run. After that it only watches."""

    def build(self, env: Env) -> "ScriptedOperator":
        return ScriptedOperator(self, env)


class ScriptedOperator(Operator):
    def __init__(self, config: ScriptedConfig, env: Env) -> None:
        if not isinstance(env, HasExpert):
            raise HoneError(
                f"{type(env).__name__} has no expert for a scripted operator to follow. "
                "Use algo=residual with no operator, or name your own in operator._target_."
            )
        action = env.spec.action
        if not action.relative:
            raise HoneError("The scripted operator judges motions, and these actions are absolute.")
        self._config, self._env, self._units = config, env, Rescale(action.low, action.high)
        self._arm = len(action.names) - (action.gripper != "none")

    def begin(self, start: Start, spent: int) -> None:
        self._random = np.random.default_rng((start.seed, start.trial, _STREAM))
        self._left, self._alarm, self._held = self._config.budget - spent, 0, 0

    def act(self, proposed: Tensor) -> Tensor | None:
        config = self._config
        if self._left <= 0:
            return None
        wanted = self._units(self._env.expert()[0].cpu())
        wrong = self._is_wrong(self._units(proposed.cpu()), wanted)
        if self._held >= config.hold and not wrong:
            self._alarm = self._held = 0
        if self._alarm < config.patience + config.delay:
            self._alarm = self._alarm + 1 if wrong or self._alarm >= config.patience else 0
            return None
        if not (self._held or wrong):  # The policy has righted itself in the meantime.
            self._alarm = 0
            return None
        self._held += 1
        self._left -= 1
        arm, gripper = wanted.tensor_split([self._arm])
        shake = torch.from_numpy(self._random.standard_normal(self._arm, np.float32))
        gripper = -gripper if self._random.random() < config.fumble else gripper
        return self._units.inverse(torch.cat([arm + config.noise * arm * shake, gripper]))

    def _is_wrong(self, proposed: Tensor, wanted: Tensor) -> bool:
        (ours, grip), (theirs, right) = (x.tensor_split([self._arm]) for x in (proposed, wanted))
        config = self._config
        lags = theirs.norm() > config.care and ours @ theirs < config.headway * theirs @ theirs
        return bool(lags or (grip * right < 0).any())
