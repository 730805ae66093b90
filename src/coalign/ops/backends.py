"""The one place that chooses between the tiled torch operators and the Triton kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from coalign.ops import dense_cycles, kernel_tiles, sampled_cycles

Backend = Literal["auto", "torch", "triton"]
BACKENDS = get_args(Backend)

# An engine is a back end together with the dtype of its products.
_TRITON_ENGINES = {"triton32": torch.float32, "triton16": torch.float16, "tritonb16": torch.bfloat16}


class Operators(NamedTuple):
    """The hot loops. The torch functions document the interfaces."""

    weighted_sum: Callable[..., tuple[Tensor, list[Tensor | None]]]
    dense_cycles: Callable[..., tuple[Tensor, Tensor | None]]
    sampled_cycles: Callable[..., tuple[Tensor, Tensor | None]]


_TORCH = Operators(kernel_tiles.weighted_sum, dense_cycles.evaluate, sampled_cycles.evaluate)


def choose_engine(backend: str, inputs: Sequence[Tensor]) -> str:
    """The engine for the user's tensors, before they are cast to a working dtype."""
    # "auto" takes Triton only where a run on a GPU has shown it right and faster. None has yet.
    if backend != "triton" or any(tensor.dtype is torch.float64 for tensor in inputs):
        return "torch"
    for engine, dtype in _TRITON_ENGINES.items():
        if all(tensor.dtype is dtype for tensor in inputs):
            return engine
    return "triton32"


def operators(engine: str, like: Tensor) -> Operators:
    if engine == "torch":
        return _TORCH
    try:
        from coalign.ops.triton import cycles, dots, kernel_sum
    except ImportError as error:
        raise ImportError("backend='triton' needs Triton 3.6 or newer: pip install triton") from error
    if not (like.is_cuda or like.is_meta or dots.INTERPRETED):
        raise ValueError(f"backend='triton' needs CUDA tensors or TRITON_INTERPRET=1, got {like.device} tensors")

    def on_device(launch: Callable[..., Any], *arguments: Any) -> Any:
        with torch.cuda.device_of(like):  # Triton launches on the current device
            return launch(_TRITON_ENGINES[engine], *arguments)

    chosen = Operators(*(partial(on_device, f) for f in (kernel_sum.weighted_sum, cycles.dense, cycles.sampled)))
    # The cycle kernel keeps whole frames in registers, and adds gradients in no fixed order.
    if like.shape[-1] > max(cycles.BLOCKS) or torch.are_deterministic_algorithms_enabled():
        return _TORCH._replace(weighted_sum=chosen.weighted_sum)
    return chosen
