"""Matrix products, through whichever of torch's CPU libraries is faster on this processor."""

import torch
from torch import Tensor

# A call to oneDNN costs 10 µs in a loop and 40 µs from cold caches. This many multiply-adds earn that back.
_ONEDNN_MIN_WORK = 3 << 19


def _onednn_beats_blas() -> bool:
    """MKL leaves AVX-512 unused on AMD processors, where oneDNN is therefore twice as fast."""
    processor = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return (
        "AMD" in processor.get("cpu_name", "")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


_USE_ONEDNN = _onednn_beats_blas()


def takes_onednn(left: Tensor, columns: int) -> bool:
    """Whether `product` would send `left` times that many columns to oneDNN."""
    return (
        _USE_ONEDNN
        and left.shape[-2] * left.shape[-1] * columns >= _ONEDNN_MIN_WORK
        and left.is_cpu
        and left.dtype is torch.float32
        and torch._C._get_mkldnn_enabled()
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right + bias without autograd: (M, K), (K, N), (N,), or batches (P, M, K), (P, K, N), (P, 1, N).

    The result may be laid out transposed when `left` is.
    """
    if takes_onednn(left, right.shape[-1]):
        if left.dim() == 2:
            return _onednn(left, right, bias)
        parts = [_onednn(left[i], right[i], None if bias is None else bias[i, 0]) for i in range(left.shape[0])]
        if len(parts) == 1:
            return parts[0].unsqueeze(0)
        return torch.stack(parts) if parts[0].is_contiguous() else torch.stack([p.T for p in parts]).mT
    if left.dim() == 2:
        return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)
    return torch.bmm(left, right) if bias is None else torch.baddbmm(bias, left, right)


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    weight = right.T
    if not left.is_contiguous():
        # oneDNN copies a transposed left operand. The transposed product may copy less.
        (rows, inner), columns = left.shape, weight.shape[0]
        if bias is None and left.stride(0) == 1 and (rows + inner) * columns < rows * inner:
            return _onednn(weight.contiguous(), left.T, None).T
    if not (weight.is_contiguous() or right.is_contiguous()):  # other strides take a reference kernel
        weight = right.contiguous().T if right.stride(1) == 1 else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, weight, bias, "none", [], "")
