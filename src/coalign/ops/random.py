"""Random draws that are the same with and without torch.compile."""

import torch
from torch import Tensor

from coalign.ops.checks import to_device


# Inductor replaces torch.rand with a generator of its own, but leaves an opaque operator alone.
@torch.library.custom_op("coalign::uniform", mutates_args=())
def _opaque_uniform(like: Tensor, rows: int, columns: int) -> Tensor:
    return torch.rand(rows, columns, dtype=torch.float32, device=like.device)


@_opaque_uniform.register_fake
def _(like: Tensor, rows: int, columns: int) -> Tensor:
    return like.new_empty(rows, columns, dtype=torch.float32)


def uniform(like: Tensor, rows: int, columns: int, generator: torch.Generator | None) -> Tensor:
    """(rows, columns) float32 draws from [0, 1) on the device of `like`, wherever the generator lives."""
    if generator is None and torch.compiler.is_compiling():
        return _opaque_uniform(like.detach(), rows, columns)
    device = like.device if generator is None else generator.device
    return to_device(torch.rand(rows, columns, dtype=torch.float32, device=device, generator=generator), like.device)
