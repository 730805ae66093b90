"""Tensor-core products at the accuracy of the stored rows, accumulated in float32."""

import triton
import triton.language as tl

# The interpreter has no bfloat16 arithmetic, so there the same numbers are multiplied as float32.
INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    """total + left @ right, with `left` rounded to the type of `right`."""
    left = left.to(right.dtype)
    if right.dtype == tl.float32 or INTERPRETED:
        # One TF32 pass keeps 10 bits. Three reach float32.
        total = tl.dot(left.to(tl.float32), right.to(tl.float32), total, input_precision="tf32x3")
    else:
        total = tl.dot(left, right, total)
    return total


@triton.jit
def gradient_dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, STORED: tl.constexpr) -> tl.tensor:
    """total + left @ right for gradients, which leave float16's range. TF32 has its bits and more range."""
    if tl.float16 == STORED:
        total = tl.dot(left.to(tl.float32), right.to(tl.float32), total, input_precision="tf32")
    else:
        total = dot(left, right.to(STORED), total)
    return total
