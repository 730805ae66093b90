"""The one place that chooses between the tiled torch operators and the Triton kernels."""

from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from coalign.ops import dense_cycles, kernel_tiles, sampled_cycles

Backend = Literal["auto", "torch", "triton"]
BACKENDS = get_args(Backend)


class Operators(NamedTuple):
    """The hot loops. The torch functions document the interfaces."""

    weighted_sum: Callable[..., tuple[Tensor, list[Tensor | None]]]
    dense_cycles: Callable[..., tuple[Tensor, Tensor | None]]
    sampled_cycles: Callable[..., tuple[Tensor, Tensor | None]]


_TORCH = Operators(kernel_tiles.weighted_sum, dense_cycles.evaluate, sampled_cycles.evaluate)


def choose(backend: str, like: Tensor) -> Operators:
    return _TORCH
