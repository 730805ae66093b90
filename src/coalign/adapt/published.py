"""The published recipes of Joint Adaptation Networks, and their source-only baseline."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from coalign.adapt.history import History
from coalign.domain import GaussianKernel, ImageClassifier, JointMultipleKernelMaximumMeanDiscrepancy, Theta

STEPS = 1000
BATCH = 32
WIDTH = 256
BASE_RATE = 0.003


def jan_kernels() -> list[list[GaussianKernel]]:
    """For the features and for the class probabilities."""
    return [[GaussianKernel(alpha=2**power) for power in range(-3, 2)], [GaussianKernel(0.92, False)]]


def jan_loss(classes: int, adversarial: bool, gather: bool = False) -> JointMultipleKernelMaximumMeanDiscrepancy:
    thetas = [Theta(WIDTH), Theta(classes)] if adversarial else None
    return JointMultipleKernelMaximumMeanDiscrepancy(jan_kernels(), linear=False, thetas=thetas, gather=gather)


def jan_optimizer(network: ImageClassifier, loss: nn.Module) -> torch.optim.SGD:
    groups = [*network.get_parameters(), {"params": loss.parameters(), "lr_mult": 0.1}]
    return torch.optim.SGD(groups, BASE_RATE, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True)


def set_rates(optimizer: torch.optim.Optimizer, step: int) -> None:
    for group in optimizer.param_groups:
        group["lr"] = BASE_RATE * group["lr_mult"] * (1 + 0.0003 * step) ** -0.75


def jan_terms(logits: Tensor, features: Tensor, labels: Tensor, loss: Callable[..., Tensor]) -> dict[str, Tensor]:
    """The losses of a batch whose first rows are the labelled ones."""
    size = len(labels)
    terms = {"classification": cross_entropy(logits[:size], labels)}
    if len(logits) > size:
        layers = features, logits.softmax(1)
        terms["discrepancy"] = loss([rows[:size] for rows in layers], [rows[size:] for rows in layers])
    return terms


class PublishedNetwork(ImageClassifier):
    """The published bottleneck and head, on rows that are already features."""

    def __init__(self, inputs: int, classes: int) -> None:
        backbone = nn.Identity()
        vars(backbone)["out_features"] = inputs
        super().__init__(backbone, classes, WIDTH)

    def predict(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Class probabilities and features."""
        logits, features = self(rows)
        return logits.softmax(1), features


def train(
    source: Tensor, labels: Tensor, target: Tensor | None, loss: nn.Module, steps: int, history: History
) -> PublishedNetwork:
    network = PublishedNetwork(source.shape[1], int(labels.max()) + 1).to(source.device)
    optimizer = jan_optimizer(network, loss.to(source.device))
    for step in range(steps):
        picked = torch.randint(len(source), (BATCH,), device=source.device)
        batch = source.index_select(0, picked)
        if target is not None:
            batch = torch.cat((batch, target.index_select(0, torch.randint_like(picked, len(target)))))
        logits, features = network(batch)
        terms = jan_terms(logits, features, labels[picked], loss)
        set_rates(optimizer, step)
        history.descend(optimizer, terms)
    return network
