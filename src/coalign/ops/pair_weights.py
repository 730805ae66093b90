"""The coefficient of each pair of pooled rows in a quadratic MMD estimate."""

from functools import lru_cache

import torch
from torch import Tensor


class PairWeights:
    """Pair (i, j) of distinct rows counts left[i] · right[j]. Source rows come first."""

    def __init__(self, source: Tensor, target: Tensor, unbiased: bool) -> None:
        """`source` and `target` are the row weights of each domain, and each sums to 1."""
        gap = source.new_zeros(source.shape[0] + target.shape[0])
        self.right = torch.cat((source, gap, target)).view(2, -1).T  # (N, 2): a column for each domain
        self.squares = (self.right * self.right).sum(0)  # (2,): Σw², Σv²
        self._within = 1 / (1 - self.squares) if unbiased else None
        self.left = self._mixed(self.right)  # (N, 2)
        self._whole: Tensor | None = None

    def _mixed(self, by_domain: Tensor) -> Tensor:
        return (by_domain if self._within is None else by_domain * self._within) - by_domain.flip(1)

    def tile(self, rows: slice | None, columns: slice | None) -> Tensor:
        """The coefficients of a tile, or of all pairs, with zeros for a row with itself. Read-only."""
        if rows is None or columns is None:
            if self._whole is None:
                self._whole = torch.mm(self.left, self.right.T).fill_diagonal_(0)
            return self._whole
        tile = torch.mm(self.left[rows], self.right[columns].T)
        return tile.fill_diagonal_(0) if rows is columns else tile

    def gradient(self, kernel_sums: Tensor, kernel_peak: float) -> Tensor:
        """The estimate's gradient at the row weights, from (N, 2) = the kernel without its diagonal @ right."""
        within_sums = (self.right * kernel_sums).sum(0)
        own = kernel_peak if self._within is None else self._within.square() * within_sums
        return 2 * (self._mixed(kernel_sums) + own * self.right)  # (N, 2): each row's own column counts


def uniform_pair_weights(sizes: tuple[int, int], unbiased: bool, like: Tensor) -> PairWeights:
    # Training repeats one batch size. Device memory is not kept: CUDA graphs and streams own theirs.
    build = _cached_uniform if like.is_cpu and sum(sizes) <= 1024 else _uniform
    return build(sizes, unbiased, like.dtype, like.device)


def _uniform(sizes: tuple[int, int], unbiased: bool, dtype: torch.dtype, device: torch.device) -> PairWeights:
    source, target = (torch.full((size,), 1 / size, dtype=dtype, device=device) for size in sizes)
    return PairWeights(source, target, unbiased)


_cached_uniform = lru_cache(maxsize=8)(_uniform)
