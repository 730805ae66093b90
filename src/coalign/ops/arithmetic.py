"""Element-wise building blocks that stay fast on a CPU and never make the host wait for a GPU."""

import math
from array import array
from collections.abc import Iterable

import torch
from torch import Tensor

LOG2_E, LN_2 = math.log2(math.e), math.log(2)

# A Python number on the CPU, where reading is free and numbers fuse into operations; a 0-d tensor elsewhere.
Scalar = float | Tensor

# Results below 2**floor become exact zeros: denormal numbers slow exp2 and matrix products many times over.
_EXPONENT_FLOOR = {torch.float32: -80.0, torch.float64: -800.0}
_FUSED_SOFTMAX_ELEMENTS = 1 << 15

# glibc hands freed memory back to the system once it exceeds twice the largest block freed so far. Every
# tile would then fault its pages in anew, at half the speed. One untouched block lifts that limit.
torch.empty(1 << 24, dtype=torch.uint8, device="cpu")


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any of the tensors is, else float32."""
    for tensor in tensors:
        if tensor.dtype is torch.float64:
            return torch.float64
    return torch.float32


def readable(tensor: Tensor) -> bool:
    """Whether the host can look at the values without waiting for a device or breaking a traced graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def scalar(value: Tensor) -> Scalar:
    return value.item() if value.is_cpu else value


def index_tensor(indices: list[int]) -> Tensor:
    """A non-empty list as a CPU tensor, several times faster than torch.tensor."""
    return torch.frombuffer(array("q", indices), dtype=torch.int64)


def add_scaled(base: Tensor, term: Tensor, factor: Scalar, out: Tensor | None = None) -> Tensor:
    """base + factor * term in one pass."""
    if isinstance(factor, Tensor):
        return torch.addcmul(base, term, factor, out=out)
    return torch.add(base, term, alpha=factor, out=out)


def exp2_(exponent: Tensor) -> Tensor:
    if exponent.is_cpu:
        torch.threshold_(exponent, _EXPONENT_FLOOR[exponent.dtype], -math.inf)
    return exponent.exp2_()


def softmax(logits: Tensor) -> Tensor:
    """Softmax over the last axis, free of denormals. May overwrite `logits`."""
    if not logits.is_cpu:
        return logits.softmax(-1)
    if logits.numel() <= _FUSED_SOFTMAX_ELEMENTS:
        return torch.threshold_(logits.softmax(-1), 2.0 ** _EXPONENT_FLOOR[logits.dtype], 0.0)
    powers = exp2_(add_scaled(logits.amax(-1, keepdim=True).mul_(-LOG2_E), logits, LOG2_E, out=logits))
    return powers.mul_(powers.sum(-1, keepdim=True).reciprocal_())


def softmax_gradient(upstream: Tensor, probabilities: Tensor) -> Tensor:
    """The gradient at the logits, given the gradient at their softmax."""
    return torch._softmax_backward_data(upstream, probabilities, -1, probabilities.dtype)


def squared_norms(rows: Tensor) -> Tensor:
    """Over the last axis."""
    if rows.stride(-1) == 1:  # vector_norm needs no temporary, but crawls along a strided axis
        return torch.linalg.vector_norm(rows, dim=-1).square_()
    if rows.is_cpu and rows.dim() == 3 and rows.numel() > 1 << 19:  # keep the squares in cache
        return torch.cat([(part * part).sum(-1) for part in rows.chunk(rows.numel() >> 17)])
    return (rows * rows).sum(-1)


def pairwise_total(terms: Iterable[Tensor], like: Tensor) -> Tensor:
    """The sum of 0-d tensors, with less rounding than a running total."""
    held: list[Tensor] = []
    for term in terms:
        held = [*held, term] if len(held) < 256 else [torch.stack(held).sum(), term]
    if len(held) == 1:
        return held[0]
    return torch.stack(held).sum() if held else like.new_zeros(())


def cache_multiple() -> int:
    """How many cores' caches a CPU tile may fill. Beyond a few, its temporaries would outgrow the heap."""
    return min(torch.get_num_threads(), 6)


def tile_slices(length: int, limit: int) -> list[slice]:
    """Cut range(length) into the fewest near-equal slices of at most `limit`, so that none is a sliver."""
    count = max(1, -(-length // limit))
    size = max(1, -(-length // count))
    size = min(limit, -(-size // 16) * 16) if size > 16 else size  # whole vector registers
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
