"""Compiles every kernel configuration for a GPU that need not be present: compile_kernels.py 80|90.

The losses run on meta tensors, and each launch is compiled in place of being run.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from coalign.domain import GaussianKernel, jmmd
from coalign.ops.triton import cycles
from coalign.temporal import compute_alignment_loss

SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024}  # a block's limit, from the CUDA programming guide
CHIP = int(sys.argv[1])
TARGET = GPUTarget("cuda", CHIP, 32)
compiled = []


def compile_launch(kernel, *args, grid, warmup, **kwargs):
    backend = make_backend(TARGET)
    bound, specialization, options = create_function_from_signature(kernel.signature, kernel.params, backend)(
        *args, **kwargs
    )
    options, signature, constants, attributes = kernel._pack_args(backend, kwargs, bound, specialization, options)
    binary = triton.compile(ASTSource(kernel, signature, constants, attributes), TARGET, options.__dict__)
    print(f"sm_{CHIP} {kernel.__name__} {kwargs}: {binary.metadata.shared} bytes")
    assert binary.metadata.shared <= SHARED_MEMORY[CHIP]
    assert "mma" in binary.asm["ptx"], "no tensor-core instruction"
    compiled.append(binary)


def leaf(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=True)


JITFunction.run = compile_launch
dtypes = (torch.float32, torch.float16, torch.bfloat16)
for dtype in dtypes:
    layers = [leaf(40, 256, dtype=dtype), leaf(40, 31, dtype=dtype)]
    jmmd(layers, layers, backend="triton")
    for channels in cycles.BLOCKS:
        for num_cycles in (None, 20):
            compute_alignment_loss(leaf(3, 50, channels, dtype=dtype), num_cycles=num_cycles, backend="triton")
layers = [leaf(40, 4096), leaf(40, 3), leaf(40, 17).detach(), leaf(40, 64)]
mixed = [GaussianKernel(), GaussianKernel(alpha=0.3), GaussianKernel(1.0, False)]
jmmd(layers, layers, [mixed, mixed[:1], mixed[:2], mixed[2:]], backend="triton")
compute_alignment_loss(leaf(4, 50, max(cycles.BLOCKS)), cycle_length=3, backend="triton")
assert len(compiled) == len(dtypes) * (1 + 2 * len(cycles.BLOCKS)) + 2
