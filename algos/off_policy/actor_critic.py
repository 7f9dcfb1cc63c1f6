"""The losses of the off-policy loop."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.ensemble import ValueEnsemble
from algos.off_policy.h2o import Discriminators, h2o_penalty
from algos.off_policy.sampler import Transitions
from algos.off_policy.td_target import ValueBounds
from algos.optim import Terms, loss_term
from vla.agents.agent import Agent, log_density
from vla.policy import Tensors

_SATURATION = 1e-3
"""The weight of keeping the mean where the tanh still has a slope."""
_CLOSE = 0.02
"""Down to this size, every error in cloning pulls as hard: a millimetre may matter."""
_MARGIN = 0.05
"""By which a guide's gripper command is to be worth more than the other, where it is cloned."""
_MAX_WEIGHT = 20.0
_TRIED, _SOFTNESS = 2, 0.1
"""Cal-QL's choices of each kind, and the temperature of their soft maximum."""


class ActorCritic(nn.Module):
    def __init__(self, agent: Agent, config: OffPolicyConfig, *, seeded: bool = False) -> None:
        """If it is `seeded`, some of its batches are from a twin."""
        super().__init__()
        self.agent, self._config, settings = agent, config, config.critics
        critics = ValueEnsemble(settings.count, agent.q_input_width, settings.hidden)
        self.critics, self.targets = critics, _frozen_copy(critics)
        self.bounds = ValueBounds(settings)
        self.gripper_target = agent.gripper and _frozen_copy(agent.gripper)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(config.temperature)))
        self.worth = None
        """IQL's value of a state."""
        if config.expectile:
            self.worth = ValueEnsemble(1, agent.q_input_width - agent.size, settings.hidden)
        self.discriminators = Discriminators(agent.q_input_width, agent.width) if seeded else None

    def forward(self, batch: Transitions, *, act: bool, trust: bool) -> Terms:
        """With `act` the agent learns too, and with `trust` it follows the critics."""
        config = self._config
        seen = self.agent.embed(random_shift(batch.now, config.shift))
        if config.jitter:
            seen = seen + config.jitter * torch.randn_like(seen)
        if not config.critics.count:
            return self._acting(batch, seen, trust=False)
        self.bounds.widen(batch)
        terms = self._judging(batch, seen)
        return terms | self._acting(batch, seen.detach(), trust=trust) if act else terms

    @torch.no_grad()
    def held_out_metrics(self, batch: Transitions) -> dict[str, float]:
        """Of over-fitting and of over-estimation, on transitions that it has not learned from."""
        agent, row = self.agent, batch.now
        seen, recorded = agent.embed(row), row["choice"][:, : agent.size]
        best = agent.choice(agent.distribution(seen, row)[0], row)
        figures = {"held_out_error": (best - recorded).abs().mean()}
        if self._config.critics.count:
            theirs, ours = (
                self.critics(agent.q_input(seen, row, x)).mean() for x in (recorded, best)
            )
            figures["held_out_critic"] = self._judging(batch, seen)["critic"].mean
            figures |= {"q_overestimate": theirs - batch.returns.mean(), "q_gap": ours - theirs}
        return {name: figure.item() for name, figure in figures.items()}

    @torch.no_grad()
    def follow(self) -> None:
        """Move the targets after the critics."""
        pairs = ((self.targets, self.critics), (self.gripper_target, self.agent.gripper))
        for target, source in pairs:
            if target is not None and source is not None:
                follow(target, source, self._config.critics.polyak)

    def _judging(self, batch: Transitions, seen: Tensor) -> Terms:
        agent, config, choice = self.agent, self._config, batch.now["choice"]
        with torch.no_grad():
            later = agent.embed(random_shift(batch.later, config.shift))
            target = self.bounds(batch.reward + batch.discount * self._ahead(later, batch.later))
        case = agent.q_input(seen, batch.now, choice[:, : agent.size])
        values = self.critics(case)
        terms, weights = self._sifting(batch, case, values)
        terms["critic"] = loss_term(weights * (values - target).square())
        terms["value"] = loss_term(values, weight=0)
        if self.worth is not None and config.expectile:
            terms["value_loss"] = loss_term(
                expectile_loss(self._advantage(batch, seen), config.expectile)
            )
        if config.cql_alpha:
            terms["cql_loss"] = loss_term(
                self._doubt(batch, seen) - values, weight=config.cql_alpha
            )
        if agent.gripper is not None and self.gripper_target is not None:  # Double DQN.
            with torch.no_grad():
                best = agent.gripper(later).argmax(-1, keepdim=True)
                value = self.gripper_target(later).gather(1, best)[:, 0]
                target = self.bounds(batch.reward + batch.discount * value)
                target -= config.gripper_penalty * batch.changes
            taken = agent.gripper(seen).gather(1, (choice[:, -1:] > 0).long())[:, 0]
            terms["gripper"] = loss_term(weights * (taken - target).square())
        return terms

    def _sifting(
        self, batch: Transitions, case: Tensor, values: Tensor
    ) -> tuple[Terms, Tensor | float]:
        """H2O's terms, and the weight of each transition's error."""
        if self.discriminators is None or batch.simulated is None or batch.next is None:
            return {}, 1.0
        with torch.no_grad():
            change = self.agent.embed(batch.next) - self.agent.embed(batch.now)
        terms, weights, gaps = self.discriminators(case, change, own := batch.simulated)
        excess = h2o_penalty(values[:, own], gaps[own], values[:, ~own])
        return terms | {"h2o_penalty": loss_term(excess, weight=self._config.h2o_beta)}, weights

    def _ahead(self, seen: Tensor, row: Tensors) -> Tensor:
        agent, critics = self.agent, self._config.critics
        if self.worth is not None:
            return self.worth(agent.context(seen, row))[0]
        # The best guess: what is wanted is the value of the policy as it will be used.
        case = agent.q_input(seen, row, agent.choice(agent.distribution(seen, row)[0], row))
        judges = torch.randperm(critics.count)[: critics.target_subset]
        return self.targets(case, lambda weights: weights[judges]).amin(0)

    def _advantage(self, batch: Transitions, seen: Tensor) -> Tensor:
        assert self.worth is not None
        agent, row = self.agent, batch.now
        value = self.targets(agent.q_input(seen, row, row["choice"][:, : agent.size])).amin(0)
        return value.detach() - self.worth(agent.context(seen, row))[0]

    def _doubt(self, batch: Transitions, seen: Tensor) -> Tensor:
        """[members, B]: the soft maximum of the values of the agent's own and of random choices."""
        agent, row = self.agent, batch.now
        with torch.no_grad():
            mean, log_std = agent.distribution(seen, row)
            own = mean + log_std.exp() * torch.randn(_TRIED, *mean.shape, device=mean.device)
            wild = (1.998 * torch.rand_like(own) - 0.999).atanh()
            choices = [agent.choice(draw, row) for draw in (*own, *wild)]
        cases = torch.cat([agent.q_input(seen, row, choice) for choice in choices])
        values = self.critics(cases).unflatten(1, (2, _TRIED, -1))
        return calibrated(values[:, 0], values[:, 1], batch.returns)

    def _acting(self, batch: Transitions, seen: Tensor, *, trust: bool) -> Terms:
        agent, config, row = self.agent, self._config, batch.now
        mean, log_std = agent.distribution(seen, row)
        best = agent.choice(mean, row)
        terms = {
            "restraint": loss_term(
                (best - agent.choice(0 * mean, row)).square(), weight=config.residual_l2
            ),
            "saturation": loss_term(mean.square(), weight=_SATURATION),
        }
        if self.worth is not None:
            weights = (config.iql_beta * self._advantage(batch, seen).detach()).exp()
            errors = (best - row["choice"][:, : agent.size]).square().mean(-1)
            terms["actor"] = loss_term(errors, weights.clamp(1e-6, _MAX_WEIGHT))
        elif trust:
            noise = torch.randn_like(mean)
            draw = (
                mean
                + (log_std.detach() if config.target_entropy is None else log_std).exp() * noise
            )
            values = self.critics(agent.q_input(seen, row, agent.choice(draw, row)), Tensor.detach)
            terms["actor"] = loss_term(-values)
            if config.target_entropy is not None:
                entropy = -log_density(draw, noise, log_std) / agent.size
                heat = self.log_temperature
                terms["entropy"] = loss_term(entropy, weight=-agent.size * math.exp(heat.item()))
                terms["temperature"] = loss_term(heat * (entropy.detach() - config.target_entropy))
        if config.bc_coef:
            guided = row["guided"].float()
            errors = functional.smooth_l1_loss(
                best, row["choice"][:, : agent.size], reduction="none", beta=_CLOSE
            )
            terms["cloning"] = loss_term(errors.mean(-1), guided, config.bc_coef)
            if agent.gripper is not None:
                lead = agent.gripper(seen).diff()[:, 0] * (2.0 * (row["choice"][:, -1] > 0) - 1)
                terms["gripper_cloning"] = loss_term(
                    (_MARGIN - lead).relu(), guided, config.bc_coef
                )
        return terms


def expectile_loss(advantage: Tensor, expectile: float) -> Tensor:
    return torch.where(advantage > 0, expectile, 1 - expectile) * advantage.square()


def calibrated(own: Tensor, wild: Tensor, returns: Tensor) -> Tensor:
    """Cal-QL's soft maximum over the second axis. No own choice counts for less than `returns`."""
    every = torch.cat([own.maximum(returns), wild], 1)
    return _SOFTNESS * ((every / _SOFTNESS).logsumexp(1) - math.log(every.shape[1]))


def random_shift(row: Tensors, share: float) -> Tensors:
    """`row` with each of its frames moved at random, by whole pixels. Edges are repeated."""

    def move(frames: Tensor) -> Tensor:
        count, height, width, _ = frames.shape
        lines = []
        for side in (height, width):
            most = round(share * side)
            places = torch.arange(side) + torch.randint(-most, most + 1, (count, 1))
            lines.append(places.clamp(0, side - 1).to(frames.device))
        pixels = (lines[0][:, :, None] * width + lines[1][:, None]).flatten(1)[..., None]
        return frames.flatten(1, 2).gather(1, pixels.expand(-1, -1, 3)).view_as(frames)

    return {name: move(own) if _is_frames(own) else own for name, own in row.items()}


@torch.no_grad()
def follow(target: nn.Module, source: nn.Module, share: float) -> None:
    for behind, ahead in zip(target.parameters(), source.parameters(), strict=True):
        behind.lerp_(ahead, share)


def _is_frames(column: Tensor) -> bool:
    return column.dtype == torch.uint8 and column.ndim == 4 and column.shape[-1] == 3


def _frozen_copy(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).requires_grad_(False)
