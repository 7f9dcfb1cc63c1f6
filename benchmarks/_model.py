"""How fast a placement goes, from what each role takes alone."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Costs:
    """Seconds of one slot for each env step."""

    simulation: float
    inference: float
    update: float


def step_seconds(
    placement: str,
    costs: Costs,
    simulators: int = 1,
    inference: int = 1,
    learners: int = 1,
    *,
    learners_apart: bool = False,
) -> float:
    """Of whole training. Unless they are apart, the learners share the slots of inference."""
    sim, update = costs.simulation / simulators, costs.update / learners
    infer = costs.inference / (simulators if placement == "collocated" else inference)
    if placement == "hybrid":
        return max(sim, infer) + update
    if placement == "async":
        return max(sim, infer, update) if learners_apart else max(sim, infer + update)
    return sim + infer + update
