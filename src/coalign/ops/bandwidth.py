"""Centring a layer's rows, and the statistics of their squared distances that set a kernel's width."""

from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor

from coalign.ops.arithmetic import Scalar, scalar, squared_norms
from coalign.ops.products import product

MEDIAN_ROWS = 4096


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
    mean = mean + (mean == 0)  # equal rows give a kernel of 1 at any width
    if basis == Basis.MEAN or rows.shape[0] < 2:
        return mean
    median = scalar(_median_squared_distance(rows))
    return median + (median == 0) * mean


def _median_squared_distance(rows: Tensor) -> Tensor:
    rows = rows[:: -(-rows.shape[0] // MEDIAN_ROWS)]
    # Centre on the row of median norm. Outliers cannot drag it away, and when most pairs coincide it is one
    # of the duplicates, whose distances then come out as exact zeros.
    middle = rows.shape[0] // 2
    rows = rows - rows.index_select(0, squared_norms(rows).argsort()[middle : middle + 1])
    norms = squared_norms(rows).mul_(-0.5)
    distances = _upper_triangle(product(rows, rows.T, norms).add_(norms.unsqueeze(1)))  # of −d²/2
    if distances.is_cpu:
        return _median_on_host(distances).mul_(-2).clamp_min_(0)
    count = distances.shape[0]
    return distances.sort().values[(count - 1) // 2 : count // 2 + 1].mean().mul_(-2).clamp_min_(0)


def _upper_triangle(symmetric: Tensor) -> Tensor:
    """Each unordered pair once, as (i, i + k mod n) for k up to n/2: a strided view where an index would crawl."""
    size = symmetric.shape[0]
    reach = (size - 1) // 2
    wrapped = torch.cat((symmetric, symmetric[:, :reach]), 1)
    pairs = wrapped.as_strided((size, reach), (size + reach + 1, 1), 1).reshape(-1)
    return pairs if size % 2 else torch.cat((pairs, symmetric.diagonal(size // 2)))


def _median_on_host(values: Tensor) -> Tensor:
    """The mean of the middle values. NumPy selects them several times faster than torch. Reorders `values`."""
    array, middle = values.numpy(), values.shape[0] // 2
    array.partition(middle)
    lower = array[middle] if len(array) % 2 else array[:middle].max()
    return values.new_tensor((lower + array[middle]) / 2)
