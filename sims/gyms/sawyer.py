"""Meta-World as a Gymnasium environment whose seed decides its start. Only workers import this."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP


class Seeded(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`reset(seed=s)` gives the start of Meta-World's `goal_observable` env made with `seed=s`.

    Meta-World itself ignores the seed of a reset, and draws from the same 50 starts throughout.
    """

    def __init__(self, task: str, **options: Any) -> None:
        self.task, self._core = task, ALL_V3_ENVIRONMENTS[task](**options)
        self._core._set_task_called, self._core._partially_observable = True, False
        del self._core.sawyer_observation_space  # It is cached, and would clip the goal to zero.
        super().__init__(self._core)
        self.observation_space = self._core.sawyer_observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            np.random.seed(seed)
        self._core._freeze_rand_vec = False
        self._core.reset()  # This draws the places, and the next builds the scene from them alone.
        self._core._freeze_rand_vec = True
        return self._core.reset()


def expert(env: gymnasium.Env[Any, Any]) -> Callable[[Any], Any]:
    return ENV_POLICY_MAP[env.get_wrapper_attr("task")]().get_action


gymnasium.register("Hone/MetaWorld-v3", lambda **options: Seeded(**options), max_episode_steps=500)
