"""Guessing the target's labels: a linear discriminant, a neighbour graph, and the choice of rows to trust."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from coalign.ops.products import product

NEIGHBOURS = 5
_SHRINKAGE = 0.3  # of the within-class covariance towards its mean variance


class Discriminant(nn.Module):
    """Cosines to the class means, in the space that best separates them. It ignores the classes' sizes."""

    projection: Tensor
    centre: Tensor
    means: Tensor

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        rank = min(inputs, classes - 1)
        self.register_buffer("projection", torch.zeros(inputs, rank))
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("means", torch.zeros(classes, rank))

    def fit(self, counts: Tensor, sums: Tensor, scatter: Tensor) -> None:
        """From each class's (C,) size and (C, F) sum of rows, and the (F, F) sum of the rows' outer products."""
        means = sums.double() / counts.unsqueeze(1)
        within = (scatter - sums.T.double() @ means) / counts.sum()
        within.diagonal().add_(_SHRINKAGE * within.diagonal().mean().clamp_min(0) + 1e-5 / len(within))
        root, centre = torch.linalg.cholesky(within), means.mean(0)
        whitened = torch.linalg.solve_triangular(root, (means - centre).T, upper=False)
        directions = torch.linalg.svd(whitened, full_matrices=False).U[:, : self.projection.shape[1]]
        projection = torch.linalg.solve_triangular(root.T, directions, upper=True)
        projected = (means - centre) @ projection
        if projection.shape[1] == 1:  # a cosine on a line is only a sign, so keep the distance
            projection *= 0.3 / (projected.square().mean() + 1).sqrt()
        self.projection, self.centre, self.means = projection.float(), centre.float(), normalize(projected).float()

    def forward(self, rows: Tensor) -> Tensor:
        projected = (rows - self.centre) @ self.projection
        return (projected if projected.shape[1] == 1 else normalize(projected)) @ self.means.T


def class_moments(rows: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """What `Discriminant.fit` takes. Those of several sets of rows add up."""
    members = one_hot(labels, classes).to(rows.dtype)
    return members.sum(0), members.T @ rows, product(rows.T, rows) if len(rows) else rows.T @ rows


def nearest(rows: Tensor) -> Tensor:
    """(N, k) each row's nearest others."""
    found, bias = [], rows.square().sum(1) / -2
    for start in range(0, len(rows), 1024):
        closeness = product(rows[start : start + 1024], rows.T, bias)
        closeness.diagonal(start).fill_(-torch.inf)
        found.append(closeness.topk(min(NEIGHBOURS, len(rows) - 1)).indices)
    return torch.cat(found)


def neighbour_scores(rows: Tensor, labels: Tensor) -> tuple[float, float]:
    """The accuracy of a vote among each row's neighbours, and how far they share its label (0 at chance)."""
    chance, around = (labels.bincount() / len(labels)).square().sum().item(), labels[nearest(rows)]
    agreement = (around == labels.unsqueeze(1)).float().mean().item()
    accuracy = (around.mode(1).values == labels).float().mean().item()
    return accuracy, max(0.0, (agreement - chance) / max(1 - chance, 1e-6))


class Graph:
    """Nearest neighbours, with mutual ones counting most: hubs would otherwise pull all rows to one class."""

    def __init__(self, rows: Tensor) -> None:
        others = nearest(rows)
        own = torch.arange(len(rows), device=rows.device).unsqueeze(1).expand_as(others)
        weights = 0.1 + 0.5 * (others[others] == own.unsqueeze(2)).any(2).flatten()
        tails, heads = torch.cat((own.flatten(), others.flatten())), torch.cat((others.flatten(), own.flatten()))
        weights = weights.repeat(2)
        scale = rows.new_zeros(len(rows)).index_put_((tails,), weights, accumulate=True).rsqrt()
        weights = weights * scale[tails] * scale[heads]
        edges, size = torch.stack((tails, heads)), (len(rows), len(rows))
        self.matrix = torch.sparse_coo_tensor(edges, weights, size, check_invariants=False).coalesce()

    def smooth(self, scores: Tensor, strength: float) -> Tensor:
        smoothed = scores
        for _ in range(10):
            smoothed = torch.lerp(scores, self.matrix @ smoothed, strength)
        return smoothed


def most_confident(probabilities: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The rows that make up the most confident `share` of each predicted class, and their labels."""
    confidence, labels = probabilities.max(1)
    order = (labels - 0.99 * confidence.double()).argsort(stable=True)
    sizes = labels.bincount()
    ranks = torch.arange(len(order), device=order.device) - (sizes.cumsum(0) - sizes)[labels[order]]
    chosen = order[ranks < share * sizes[labels[order]]]
    return chosen, labels[chosen]
