"""The MMD estimates under joint Gaussian kernels, as operators.

Their inputs are the source's layers, then the target's, each (rows, F).
"""

import math

import torch
from torch import Tensor

from coalign.ops import backends
from coalign.ops.arithmetic import squared_norms
from coalign.ops.distributed import share_of_work
from coalign.ops.fused import Evaluation, fused_operator
from coalign.ops.gaussians import GAUSSIANS_SCHEMA, Gaussians, Layer, joint_kernel, make_layers
from coalign.ops.kernel_tiles import kernel_product
from coalign.ops.pair_weights import PairWeights, uniform_pair_weights

_LN_2 = math.log(2)


def _pool(inputs: list[Tensor], wanted: list[bool], gaussians: Gaussians) -> tuple[list[Layer], list[bool]]:
    depth = len(gaussians.counts)
    layers = make_layers([(inputs[index], inputs[depth + index]) for index in range(depth)], gaussians)
    return layers, [wanted[index] or wanted[depth + index] for index in range(depth)]


def _by_domain(pooled: list[Tensor | None], sizes: tuple[int, int]) -> list[Tensor | None]:
    halves = [(None, None) if rows is None else rows.split_with_sizes(sizes) for rows in pooled]
    return [half[0] for half in halves] + [half[1] for half in halves]


@fused_operator(f"{GAUSSIANS_SCHEMA}, bool unbiased, bool divide, str engine")
def quadratic_discrepancy(
    inputs: list[Tensor],
    wanted: list[bool],
    counts: list[int],
    bases: list[int],
    factors: list[float],
    unbiased: bool,
    divide: bool,
    engine: str,
) -> Evaluation:
    """The biased or unbiased estimate. Two further inputs, if given, are row weights that each sum to 1.

    With `divide`, every rank of the process group holds the same inputs and they split the work.
    """
    depth = len(counts)
    sizes = inputs[0].shape[0], inputs[depth].shape[0]
    layers, wanted_layers = _pool(inputs, wanted, Gaussians(counts, bases, factors))
    weighted = len(inputs) > 2 * depth
    if weighted:
        weights = PairWeights(inputs[-2], inputs[-1], unbiased)
    else:
        weights = uniform_pair_weights(sizes, unbiased, inputs[0])

    share = share_of_work(divide)
    value, forces = backends.operators(engine, inputs[0]).weighted_sum(layers, weights, wanted_layers, share)
    share.sum_over_ranks_(value, *forces)
    for layer, force in zip(layers, forces, strict=True):
        if force is not None:
            force.mul_(2 * _LN_2 * layer.rate)
    gradients = _by_domain(forces, sizes)

    peak = math.prod(counts)
    if not unbiased:
        value = value.add_(weights.squares.sum(), alpha=peak).clamp_min_(0)
    if weighted and (wanted[-2] or wanted[-1]):
        kernel_sums = kernel_product(layers, weights.right, share)
        share.sum_over_ranks_(kernel_sums)
        at_source, at_target = weights.gradient(kernel_sums, peak).split_with_sizes(sizes)
        gradients += [at_source[:, 0], at_target[:, 1]]
    elif weighted:
        gradients += [None, None]
    return Evaluation(value, gradients)


def linear_chain(sizes: tuple[int, int], device: torch.device) -> Tensor:
    """(2, max(n, m) + 1) pooled rows of each domain; the linear estimate pairs each column with the next."""
    steps = torch.arange(max(sizes) + 1, device=device)
    return torch.stack((steps % sizes[0], steps % sizes[1] + sizes[0]))


@fused_operator(GAUSSIANS_SCHEMA)
def linear_discrepancy(
    inputs: list[Tensor], wanted: list[bool], counts: list[int], bases: list[int], factors: list[float]
) -> Evaluation:
    """The linear-time estimate."""
    sizes = inputs[0].shape[0], inputs[len(counts)].shape[0]
    layers, wanted_layers = _pool(inputs, wanted, Gaussians(counts, bases, factors))
    chain, terms = linear_chain(sizes, inputs[0].device).view(-1), max(sizes)
    differences, exponents = [], []
    for layer in layers:
        rows = layer.rows.index_select(0, chain).view(2, terms + 1, -1)
        differences.append(rows[None, :, 1:] - rows[:, None, :-1])  # (domain of i, domain of j, terms, F)
        exponents.append(squared_norms(differences[-1]).mul_(-0.5 * layer.rate))
    signs = torch.eye(2, dtype=inputs[0].dtype, device=chain.device).sub_(0.5).mul_(2 / terms).unsqueeze(2)
    joint, pulls = joint_kernel(layers, exponents, signs, wanted_layers)

    gradients: list[Tensor | None] = []
    for layer, difference, pull in zip(layers, differences, pulls, strict=True):
        if pull is None:
            gradients.append(None)
            continue
        difference.mul_((pull * (_LN_2 * layer.rate)).unsqueeze(3))
        along_chain = difference.new_zeros(2, terms + 1, difference.shape[3])
        torch.add(*difference.unbind(1), out=along_chain[:, :-1])
        along_chain[:, 1:].sub_(torch.add(*difference.unbind(0)))
        gradients.append(layer.rows.zero_().index_add_(0, chain, along_chain.flatten(0, 1)))
    return Evaluation(joint.sum(), _by_domain(gradients, sizes))
