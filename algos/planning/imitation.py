"""A planner imitates the sub-task labels of demonstrations."""

import torch
from torch import Tensor

from algos.feature_cache import FeatureCache, Features
from algos.optim import Terms, loss_term
from algos.supervised.behaviour_cloning import Examples
from algos.supervised.demonstrations import Demonstrations, without_frames
from algos.supervised.trainer import SupervisedObjective
from vla.errors import HoneError
from vla.planning.hierarchical import HierarchicalPolicy

_UNLABELLED = -2


class SubtaskImitation(SupervisedObjective):
    """At each frame, the cross-entropy of the tokens of the sub-task that it is labelled with."""

    def __init__(
        self,
        policy: HierarchicalPolicy,
        episodes: Demonstrations,
        cache: FeatureCache,
        micro_batch: int | None,
    ) -> None:
        super().__init__()
        labelled, known = without_frames(episodes), policy.config.subtasks
        if not any(text in known for episode in labelled for _, text in episode.subtasks):
            raise HoneError(
                f"No demonstration has a sub-task label such as {known[0]!r}, so the planner has "
                "nothing to imitate. Record some with hone collect, or leave out src=."
            )
        examples = Examples.of(policy, episodes, cache, micro_batch)
        places = zip(*(examples.labels[key].tolist() for key in ("episode", "step")), strict=True)
        texts = [labelled[number].subtasks_at([step])[0] for number, step in places]
        numbers = {text: number for number, text in enumerate(known)}
        self._subtasks = torch.tensor([numbers.get(text, _UNLABELLED) for text in texts])
        self.policy, self._features = policy, examples.features

    def draw(self, size: int) -> tuple[Features, Tensor]:
        rows = torch.randint(len(self._subtasks), (size,))
        return self._features[rows], self._subtasks[rows].to(self.policy.device)

    def forward(self, batch: tuple[Features, Tensor]) -> Terms:
        """A frame counts only if its sub-task is in the plan."""
        encoded = batch[0].read(self.policy)
        choice, is_label = self.policy.choice(encoded), encoded["plan"] == batch[1][:, None]
        log_prob, _ = choice.score(is_label.byte().argmax(1))
        right = is_label.take_along_dim(choice.likeliest()[:, None], 1)[:, 0]
        counted = is_label.any(1).float()
        return {
            "loss": loss_term(-log_prob.sum(1), counted),
            "accuracy": loss_term(right.float(), counted, weight=0),
        }
