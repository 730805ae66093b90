"""A layer under a sum of Gaussian kernels, and the product of such sums over layers."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from coalign.ops.arithmetic import LN_2, LOG2_E, Scalar, add_scaled, exp2_, scalar, squared_norms
from coalign.ops.bandwidth import centred, squared_distance_statistic
from coalign.ops.products import product, takes_onednn

# An exponent from ‖a‖² + ‖b‖² − 2a·b is off by float32's epsilon times the size of those terms. Past this
# size, in bits, close pairs would be off by 1e-4.
_FLOAT32_REACH = 256.0
_NEGLIGIBLE_EXPONENT = -40.0


class Gaussians(NamedTuple):
    """Every layer's kernels, flat so that they fit an operator's schema. σ² = factor × the basis."""

    counts: list[int]  # kernels in each layer
    bases: list[int]
    factors: list[float]


GAUSSIANS_SCHEMA = "int[] counts, int[] bases, float[] factors"


class _Ladder(NamedTuple):
    """A layer's kernels, widest first: one half as wide as the one before is then its square."""

    bases: tuple[int, ...]
    widest: float  # the first kernel's factor
    ratios: tuple[float, ...]  # the first factor over each
    squares: tuple[bool, ...]  # for each kernel after the first


@lru_cache(maxsize=256)
def _ladder(*kernels: tuple[int, float]) -> _Ladder:
    ordered = sorted(kernels, reverse=True)
    bases, factors = zip(*ordered, strict=True)
    squares = tuple(wide == (basis, 2 * factor) for wide, (basis, factor) in pairwise(ordered))
    return _Ladder(bases, factors[0], tuple(factors[0] / factor for factor in factors), squares)


class Layer:
    """Centred rows whose kernel is Σₖ 2^(ratios[k] · exponent), with exponent = −rate · d²/2."""

    def __init__(self, parts: Sequence[Tensor], bases: Sequence[int], factors: Sequence[float]) -> None:
        self.rows = rows = centred(parts)  # (N, F)
        self.norms = squared_norms(rows)  # (N,)
        mean = scalar(self.norms.sum()) * (2 / rows.shape[0])  # of d² over all pairs
        bases, widest, ratios, self.squares = _ladder(*zip(bases, factors, strict=True))
        first = squared_distance_statistic(bases[0], rows, mean)
        self.rate: Scalar = LOG2_E / widest / first
        self.ratios: Sequence[Scalar] = ratios
        if bases[0] != bases[-1]:
            changes = {b: first / squared_distance_statistic(b, rows, mean) for b in set(bases) - {bases[0]}}
            self.ratios = [ratio * changes.get(basis, 1.0) for basis, ratio in zip(bases, ratios, strict=True)]
        self._needs_float64_above = None
        if isinstance(mean, float) and rows.dtype is torch.float32:
            reach = self.rate * mean / 4
            if reach * max(self.ratios) > _FLOAT32_REACH:
                widest_fragile = min(ratio for ratio in self.ratios if ratio * reach > _FLOAT32_REACH)
                self._needs_float64_above = _NEGLIGIBLE_EXPONENT / widest_fragile - 1e-5 * reach

    def exponents(self, rows: slice | None = None, columns: slice | None = None) -> Tensor:
        """One tile of exponents, or all of them. Those of a row with itself are unreliable but finite."""
        left, left_norms = (self.rows, self.norms) if rows is None else (self.rows[rows], self.norms[rows])
        right, right_norms = (left, left_norms) if columns is rows else (self.rows[columns], self.norms[columns])
        tile = self._exponents(left, left_norms, right, right_norms)
        if not tile.is_cpu:
            return tile.clamp_max_(0)
        if self._needs_float64_above is not None:
            if columns is rows:
                tile.fill_diagonal_(-math.inf)
            if tile.max() > self._needs_float64_above:
                left, right = left.double(), right.double()
                return self._exponents(left, squared_norms(left), right, squared_norms(right)).float()
        return tile

    def _exponents(self, left: Tensor, left_norms: Tensor, right: Tensor, right_norms: Tensor) -> Tensor:
        if isinstance(self.rate, float) and not takes_onednn(left, right.shape[0]):  # BLAS scales for free
            tile = torch.addmm(right_norms, left, right.T, beta=-0.5 * self.rate, alpha=self.rate)
            return tile.add_(left_norms.unsqueeze(1), alpha=-0.5 * self.rate)
        halves = left_norms * -0.5
        tile = product(left, right.T, halves if right is left else right_norms * -0.5)
        return add_scaled((halves * self.rate).unsqueeze(1), tile, self.rate, out=tile)

    def gradient(self, pulled: Tensor, totals: Tensor) -> Tensor:
        """From Σⱼ pullᵢⱼ xⱼ, which is overwritten, and the (N, 1) Σⱼ pullᵢⱼ over all pairs in both orders."""
        return pulled.addcmul_(totals, self.rows, value=-1).mul_(2 * LN_2 * self.rate)

    def whole_gradient(self, pull: Tensor) -> Tensor:
        """From the (N, N) pulls."""
        totals = pull.sum(1, keepdim=True)
        if isinstance(self.rate, float) and not takes_onednn(pull, self.rows.shape[1]):
            factor = 2 * LN_2 * self.rate
            return (totals * self.rows).addmm_(pull, self.rows, beta=-factor, alpha=factor)
        return self.gradient(product(pull, self.rows), totals)

    def mixture(self, exponents: Tensor, with_slope: bool) -> tuple[Tensor, Tensor]:
        """The kernel and its slope Σₖ ratios[k] · 2^(ratios[k] · exponent). Overwrites `exponents`."""
        power = kernel = slope = exp2_(exponents if all(self.squares) else exponents.clone())
        for ratio, square in zip(self.ratios[1:], self.squares, strict=True):
            fresh = power is kernel  # the three names still share one tensor
            if square:
                power = power * power if fresh else power.mul_(power)
            else:
                power = exp2_(torch.mul(exponents, ratio, out=None if fresh else power))
            if with_slope:
                slope = add_scaled(slope, power, ratio, out=None if fresh else slope)
            kernel.add_(power)
        return kernel, slope


def make_layers(parts: Sequence[Sequence[Tensor]], gaussians: Gaussians) -> list[Layer]:
    """`parts[l]` holds the (rows, F) blocks that layer l pools."""
    layers, start = [], 0
    for blocks, count in zip(parts, gaussians.counts, strict=True):
        end = start + count
        layers.append(Layer(blocks, gaussians.bases[start:end], gaussians.factors[start:end]))
        start = end
    return layers


def joint_kernel(
    layers: Sequence[Layer], exponents: Sequence[Tensor], weights: Tensor | None, wanted: Sequence[bool]
) -> tuple[Tensor, list[Tensor | None]]:
    """weights × the product of the layers' kernels, and each wanted layer's pull.

    A pair's pull times ln 2 · rate · (b − a) is the gradient of its term at row a. Overwrites `exponents`.
    """
    joint: Tensor | None = None
    pulls: list[Tensor | None] = [None] * len(layers)
    plain = []  # the pull of a layer with one kernel is the joint kernel itself
    mixtures = []
    for index, layer in enumerate(layers):
        kernel, slope = layer.mixture(exponents[index], wanted[index])
        if wanted[index] and slope is not kernel:
            mixtures.append((index, kernel, slope))
            continue
        if wanted[index]:
            plain.append(index)
        joint = kernel if joint is None else joint.mul_(kernel)
    if weights is not None:
        joint = weights if joint is None else joint.mul_(weights)
    for position, (index, kernel, slope) in enumerate(mixtures):
        for _, _, earlier in mixtures[:position]:
            earlier.mul_(kernel)
        pulls[index] = slope if joint is None else slope.mul_(joint)
        joint = kernel if joint is None else kernel.mul_(joint)
    assert joint is not None
    for index in plain:
        pulls[index] = joint
    return joint, pulls
