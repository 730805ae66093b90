"""Centring a layer's rows, and the statistics of their squared distances that set a kernel's width."""

from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor

from coalign.ops.arithmetic import Scalar, squared_norms
from coalign.ops.products import product

MEDIAN_ROWS = 4096
# Smaller squared distances count as zero: they lose their digits, and their reciprocals overflow.
_UNDERFLOW = {torch.float32: 1e-35, torch.float64: 1e-305}


class Basis(IntEnum):
    """What a kernel's factor multiplies to give its σ²."""

    MEAN = 0
    MEDIAN = 1
    FIXED = 2


def centred(parts: Sequence[Tensor]) -> Tensor:
    """The pooled rows minus their mean, so that ‖a‖² + ‖b‖² − 2a·b does not cancel."""
    # Taking off one row first leaves exact zeros in constant columns; a rounded mean would not.
    rows = torch.cat(tuple(parts)).sub_(parts[0][0])
    return rows.sub_(rows.sum(0), alpha=1 / rows.shape[0])


def squared_distance_statistic(basis: int, rows: Tensor, mean: Scalar) -> Scalar:
    """The positive number that `basis` names, given the rows and the mean of their squared distances."""
    if basis == Basis.FIXED:
        return 1.0
    mean = mean + (mean < _UNDERFLOW[rows.dtype])  # equal rows give a kernel of 1 at any width
    if basis == Basis.MEAN or rows.shape[0] < 2:
        return mean
    median = _median_squared_distance(rows)
    return median + (median < _UNDERFLOW[rows.dtype]) * mean


def _median_squared_distance(rows: Tensor) -> Scalar:
    if rows.shape[0] > MEDIAN_ROWS:
        rows = rows[:: -(-rows.shape[0] // MEDIAN_ROWS)]
    # Centre on the row of median norm. Outliers cannot drag it away, and when most pairs coincide it is one
    # of the duplicates, whose distances then come out as exact zeros.
    rows = rows - rows.index_select(0, torch.linalg.vector_norm(rows, dim=1).median(0, keepdim=True).indices)
    halves = squared_norms(rows).mul_(-0.5)
    closeness = product(rows, rows.T, halves).add_(halves.unsqueeze(1))  # −d²/2
    # Each pair occurs twice, which leaves the median alone, and the diagonal sorts last.
    values, middle = closeness.fill_diagonal_(torch.inf).view(-1), len(rows) * (len(rows) - 1) // 2
    if not values.is_cpu:
        return values.sort().values[middle - 1 : middle + 1].sum().neg_().clamp_min_(0)
    array = values.numpy()  # which selects several times faster than torch
    array.partition(middle)
    return max(-float(array[:middle].max() + array[middle]), 0.0)
