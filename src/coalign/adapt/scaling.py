"""From raw rows, dense or sparse and with gaps, to the network's input."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from coalign.ops.products import product

Rows = Any  # a 2-D NumPy array or a CSR matrix
_CHUNK_CELLS = 1 << 21
_BASIS_ROWS = 5000  # of each domain
_OUTLIER_LIMIT = 100.0  # in standard deviations


def chunks(rows: Rows) -> Iterator[Tensor]:
    """Dense float64 blocks of rows."""
    step = max(32, _CHUNK_CELLS // max(rows.shape[1], 256))
    for start in range(0, rows.shape[0], step):
        block = rows[start : start + step]
        yield torch.from_numpy(np.array(block.toarray() if scipy.sparse.issparse(block) else block, np.float64))


def subsample(rows: Rows, limit: int) -> Rows:
    return rows if rows.shape[0] <= limit else rows[torch.randperm(rows.shape[0])[:limit].sort().values.numpy()]


class Scaler(nn.Module):
    """Standardises columns over both domains; a missing value becomes the mean. Units do not matter to it.

    With `reduce`, it also takes the square root of columns that start at zero, as counts and activations do,
    keeps rarely filled columns from dominating, evens out the rows' lengths and keeps the leading components.
    """

    roots: Tensor
    mean: Tensor
    weight: Tensor
    basis: Tensor

    def __init__(self, columns: int, width: int, reduce: bool) -> None:
        super().__init__()
        self.width, self.reduce = width, reduce
        self.register_buffer("roots", torch.zeros(columns, dtype=torch.bool))
        self.register_buffer("mean", torch.zeros(columns, dtype=torch.float64))
        self.register_buffer("weight", torch.ones(columns, dtype=torch.float64))
        self.register_buffer("basis", torch.zeros(columns if width < columns else 0, width, dtype=torch.float32))

    def fit(self, domains: Sequence[Rows]) -> "Scaler":
        def blocks() -> Iterator[Tensor]:
            return (block for rows in domains for block in chunks(rows))

        low = torch.stack([block.nan_to_num(torch.inf).amin(0) for block in blocks()]).amin(0)
        self.roots = (low == 0) & self.reduce
        count, total, squares, filled = torch.zeros(4, len(low), dtype=torch.float64)
        for block in blocks():
            excess = self._rooted(block) - low  # exactly zero in a constant column
            count += (~excess.isnan()).sum(0)
            total += excess.nansum(0)
            squares += excess.square().nansum(0)
            filled += (excess > 0).sum(0)
        count.clamp_min_(1)
        spread = (squares / count - (total / count).square()).clamp_min(0).sqrt()
        self.mean = torch.where(low.isfinite(), low + total / count, 0.0)
        self.weight = torch.where(spread > 0, 1 / spread, 0.0)
        if self.reduce:
            # Rows then have a mean squared length of 1.
            self.weight *= (filled / count) ** 0.25 / (filled / count).sqrt().sum().clamp_min(1e-9).sqrt()
        if len(self.basis):
            self.basis = self._leading_components([subsample(rows, _BASIS_ROWS) for rows in domains])
        return self

    def _rooted(self, rows: Tensor) -> Tensor:
        return torch.where(self.roots, rows.abs().sqrt().copysign(rows), rows) if self.roots.any() else rows

    def _standardized(self, rows: Tensor) -> Tensor:
        rows = ((self._rooted(rows) - self.mean) * self.weight).nan_to_num_(0.0)
        return self._evened(rows) if self.reduce else rows.clamp_(-_OUTLIER_LIMIT, _OUTLIER_LIMIT)

    def _evened(self, rows: Tensor) -> Tensor:
        # Among many columns a row's length is mostly nuisance. Among few it is signal, and is kept.
        power = self.width / (self.width + 32)
        return rows / rows.norm(dim=1, keepdim=True).clamp_min(1e-6) ** power

    def _leading_components(self, domains: Sequence[Rows]) -> Tensor:
        """By subspace iteration, a block of rows at a time."""
        basis = torch.randn(len(self.mean), min(self.width + 16, len(self.mean)), dtype=torch.float32)
        for _ in range(3):
            image = torch.zeros_like(basis)
            for block in (block for rows in domains for block in chunks(rows)):
                block = self._standardized(block).float()
                image += product(block.T, product(block, basis))
            basis = torch.linalg.svd(image, full_matrices=False).U
        return basis[:, : self.width].contiguous()

    def forward(self, rows: Tensor) -> Tensor:
        """(N, columns) float64 to (N, width) float64."""
        rows = self._standardized(rows)
        if len(self.basis):
            rows = nn.functional.normalize(rows @ self.basis.double())
        return rows

    def transform(self, rows: Rows) -> Tensor:
        return torch.cat([self(block).float() for block in chunks(rows)])
