"""Checks that replay one short episode in other circumstances, and compare."""

from dataclasses import replace

import torch

from sims.conformance.probe import HALF, Probe, Skipped, expect, join, pick


def seeding(probe: Probe) -> str:
    """A start gives one episode in any env, in any batch and after any history; seeds differ."""
    env, starts, usual, last = probe.env, probe.starts(), probe.baseline, probe.count - 1

    def replay(row: int, actions: torch.Tensor, expected: str) -> None:
        """Env `row` has been given what env 0 had."""
        probe.same(usual.first[0], probe.look(row, images=True), expected)
        steps = join([probe.step(actions[:, :HALF]), probe.step(actions[:, HALF:])])
        probe.same(pick(join([usual.early, usual.late]), 0), pick(steps, row), expected)
        probe.same(usual.last[0], probe.look(row), expected)

    strangers = [replace(start, task=probe.other.name) for start in probe.starts(probe.count)]
    if last:
        env.reset([*strangers[:-1], starts[0]])
        replay(last, probe.random_actions.flip(0), f"env 0's episode from its start in env {last}")
    else:
        env.reset(strangers)
    probe.step(probe.hold(2 * probe.middle - probe.rest + probe.reach / 2, 2 * HALF))
    env.reset([replace(start, trial=1) for start in starts])
    replay(0, probe.random_actions, "the same episode from the same seed after other episodes")

    def differs(bits: int) -> bool:
        env.reset([replace(starts[0], seed=starts[0].seed ^ bits), *starts[1:]])
        looks = (probe.look(0, images=images) for images in (False, True))
        return any(probe.difference(usual.first[0], look) for look in looks)

    # Runs and purposes differ in a seed's high bits. Three tries allow for a short list of layouts.
    for bit in (0, 32, 60):
        found = any(differs(bits << bit) for bits in (1, 2, 3))
        expect(found, f"seeds that differ at bit {bit} to give other starts", "none did")
    return f"to within {probe.tolerance:g}" + ("" if last else ", in the one env that there is")


def partial_reset(probe: Probe) -> str:
    """A reset of some envs leaves the others as they were, and as they were going to be."""
    if probe.count < 2:
        raise Skipped("It needs two envs.")
    env, starts, usual = probe.env, probe.starts(), probe.baseline
    rows, kept = list(range(0, probe.count, 2)), slice(1, None, 2)
    sources = [(row + 1) % probe.count for row in rows]
    env.reset(starts)
    probe.step(probe.random_actions[:, :HALF])
    before = probe.look(1, images=True)
    env.reset([], probe.mask([]))
    env.reset([starts[source] for source in sources], probe.mask(rows))
    probe.same(before, probe.look(1, images=True), "env 1 to be untouched by the others' reset")
    probe.same(usual.first[1], probe.look(0), "env 0 to be at the start that it was given")
    actions = probe.random_actions[:, HALF:].clone()
    actions[rows] = probe.random_actions[sources, :HALF]
    steps = probe.step(actions)
    probe.same(pick(usual.late, kept), pick(steps, kept), "the envs not reset to go on as ever")
    probe.same(usual.last[1], probe.look(1), "the envs not reset to go on as ever")
    expected = "the reset envs to follow their starts"
    probe.same(pick(usual.early, sources), pick(steps, rows), expected)
    return f"{len(rows)} of {probe.count} envs reset"


def chunks(probe: Probe) -> str:
    """A chunk does what its actions do one by one, and `Step.state` is what `observe` sees."""
    usual = probe.baseline
    probe.env.reset(probe.starts())
    singles = []
    for actions in probe.random_actions.split(1, 1):
        singles.append(step := probe.step(actions))
        seen, ran = probe.env.observe(images=False).state.cpu(), step["ran"][:, 0]
        expected = "observe to give the state that step gave"
        probe.same({"state": step["state"][ran, 0]}, {"state": seen[ran]}, expected)
    expected = f"{2 * HALF} single actions to do what two chunks of {HALF} did"
    probe.same(join([usual.early, usual.late]), join(singles), expected)
    probe.same(usual.last[0], probe.look(0, images=True), expected)
    return f"{2 * HALF} actions, singly and in chunks of {HALF}"


def limits(probe: Probe) -> str:
    """What is executed, and reported as executed, lies within the Spec's limits."""
    action = probe.env.spec.action
    if not torch.tensor([action.low, action.high]).isfinite().all():
        raise Skipped("The actions have no finite limits.")
    signs = torch.tensor([1.0, -1.0])[:, None].repeat(probe.count, 1, 1)
    runs = []
    for excess in (3, 6):
        probe.env.reset(probe.starts())
        runs.append(steps := probe.step(probe.middle + excess * probe.reach * signs))
        executed = steps["executed"][steps["ran"]]
        beyond = ((executed - probe.middle).abs() / probe.reach).amax(0)
        worst = int(beyond.argmax())
        expect(
            beyond[worst] <= 1 + 1e-4,
            f"executed {action.names[worst]} from {action.low[worst]:g} to {action.high[worst]:g}",
            f"it ran from {executed[:, worst].min():g} to {executed[:, worst].max():g}",
        )
    probe.same(runs[0], runs[1], "actions 3 and 6 times the limits to do the same")
    asked = probe.random_actions[:, :HALF][probe.baseline.early["ran"]]
    executed = probe.baseline.early["executed"][probe.baseline.early["ran"]]
    agree = ((asked - probe.middle) * (executed - probe.middle) / probe.reach**2).sum()
    expect(agree > 0, "`executed` to follow what was asked", "it does not")
    return "actions of 3 and 6 times the limits"


def faults(probe: Probe) -> str:
    """An action that is not finite truncates its env with a fault, and harms no other."""
    env, usual, last = probe.env, probe.baseline, probe.count - 1
    for row, column, value in ((last, -1, torch.inf), (0, 0, torch.nan)):
        env.reset(probe.starts())
        actions = probe.random_actions[:, :HALF].clone()
        actions[row, 0, column] = value
        steps = probe.step(actions)
        own = {k: bool(steps[k][row, 0]) for k in ("ran", "truncated", "terminated", "success")}
        own["fault"] = bool(steps["fault"][row].any())
        raised = [name for name, flag in own.items() if flag]
        wanted = ["ran", "truncated", "fault"]
        expect(raised == wanted, f"an action of {value} to set {wanted}", f"it set {raised}")
        for name, tensor in (probe.look(row) | steps).items():
            expect(tensor.isfinite().all(), f"`{name}` to be finite after a fault", "it is not")
        others = [other for other in range(probe.count) if other != row]
        expected = f"a fault in env {row} to leave the others alone"
        probe.same(pick(usual.early, others), pick(steps, others), expected)
    env.reset(probe.starts())
    probe.same(usual.early, probe.step(probe.random_actions[:, :HALF]), "a reset to clear a fault")
    return "NaN and infinity"
