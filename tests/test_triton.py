"""The Triton kernels against the oracle: on the GPU if there is one, else in Triton's interpreter."""

import math
import os
import subprocess
import sys
from pathlib import Path

import oracle
import pytest
import torch
from harness import DEVICE, LOSS_TYPES, assert_agrees, domains, fixed, listed_cycles, ragged_mask, tracked

from coalign.domain import jmmd, mmd
from coalign.temporal import compute_alignment_loss

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::DeprecationWarning"
)  # the interpreter's
HALF_TOLERANCE = {torch.float32: None, torch.float16: 1e-2, torch.bfloat16: 8e-2}
RECIPE = [tracked(0.125, 0.25, 0.5, 1, 2), [fixed(0.92)]]
without_interpreter = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}


def compare_jmmd(source, target, kernels, **options):
    depth = len(source)
    assert_agrees(
        lambda *rows: jmmd(rows[:depth], rows[depth:], kernels, backend="triton", **options),
        lambda *rows: oracle.jmmd(rows[:depth], rows[depth:], kernels, **options),
        source + target,
        HALF_TOLERANCE[source[0].dtype],
        DEVICE,
    )


def compare_tcc(embs, tolerance=None, **options):
    assert_agrees(
        lambda x: compute_alignment_loss(x, num_cycles=None, backend="triton", **options),
        lambda x: oracle.tcc(x, **options),
        [embs],
        tolerance or HALF_TOLERANCE[embs.dtype],
        DEVICE,
    )


@pytest.mark.parametrize("sizes", [(2, 3), (32, 32), (32, 33), (100, 31)])
@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
def test_jmmd_across_block_edges(sizes, estimator):
    compare_jmmd(*domains(*sizes, (33, 3)), RECIPE, estimator=estimator)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_jmmd_in_half_precision(dtype):
    compare_jmmd(*domains(40, 30, (64, 3), dtype), RECIPE)


def test_jmmd_with_four_layers_mixed_bases_weights_and_an_offset():
    kernels = [tracked(0.3, 1, 2), [fixed(2)], [*tracked(1, 0.5, bandwidth="median"), fixed(3)], tracked(1)]
    source, target = ([rows + 1000 for rows in domain] for domain in domains(50, 21, (40, 2, 5, 1)))
    compare_jmmd(source, target, kernels, source_weights=torch.rand(50), target_weights=torch.rand(21))


def test_jmmd_with_4096_columns():
    compare_jmmd(*domains(9, 7, (4096,)), RECIPE[:1])


@pytest.mark.parametrize("loss_type", LOSS_TYPES)
@pytest.mark.parametrize("hops", [None, 2, 3], ids=["dense", "two hops", "three hops"])
@pytest.mark.parametrize("similarity", [{}, {"similarity_type": "cosine", "normalize_embeddings": True}])
def test_tcc_matches_the_oracle(loss_type, hops, similarity):
    embs, mask = 0.5 * torch.randn(3, 37, 6), ragged_mask(3, 37)
    embs[~mask] = math.nan
    compare_tcc(
        embs, mask=mask, loss_type=loss_type, **similarity, **(listed_cycles(mask, 3, hops) if hops else {})
    )


@pytest.mark.parametrize("shape", [(2, 64, 64), (2, 65, 65), (2, 33, 256), (2, 5, 257)])
def test_tcc_across_block_edges_with_an_offset(shape):
    mask = torch.arange(shape[1]) >= torch.tensor([[0], [shape[1] - 4]])  # whole tiles of padding come first
    compare_tcc(torch.randn(shape) + 1000, mask=mask, loss_type="regression_mse_var")


def test_tcc_groups_and_empty_sequences():
    mask = ragged_mask(6, 9)
    mask[2] = False
    compare_tcc(0.5 * torch.randn(6, 4, 9).mT, mask=mask, groups=[1, 2, 1, 1, 2, 3])


@pytest.mark.parametrize("loss_type", LOSS_TYPES)
@pytest.mark.parametrize("dense", [True, False])
def test_tcc_with_sharp_softmaxes(loss_type, dense):
    cycles = {} if dense else listed_cycles(torch.ones(2, 40), 5)
    compare_tcc(torch.randn(2, 40, 32), 1e-3, loss_type=loss_type, temperature=0.01, **cycles)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("dense", [True, False])
def test_tcc_in_half_precision(dtype, dense):
    cycles = {} if dense else listed_cycles(torch.ones(2, 40), 5)
    compare_tcc(torch.randn(2, 40, 64).to(dtype), loss_type="regression_mse_var", **cycles)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, backend: mmd(x[0], x[1], backend=backend),
        lambda x, backend: compute_alignment_loss(
            x, num_cycles=None, loss_type="regression_huber", backend=backend
        ),
    ],
)
def test_without_gradients_in_float64_and_with_nan(loss):
    x = torch.randn(2, 9, 4, device=DEVICE)
    torch.testing.assert_close(loss(x, "triton"), loss(x, "torch"), rtol=1e-4, atol=1e-5)
    assert loss(x.double(), "triton").dtype == torch.float64
    x[1, 3, 2] = math.nan
    assert loss(x, "triton").isnan()


def test_cpu_tensors_need_the_interpreter():
    program = "import torch, coalign.domain as d; d.mmd(torch.eye(3), torch.eye(3), backend='triton')"
    result = subprocess.run(
        [sys.executable, "-c", program], env=without_interpreter, capture_output=True, text=True
    )
    assert "ValueError: backend='triton' needs CUDA tensors" in result.stderr


@pytest.mark.skipif(DEVICE == "cuda", reason="the other tests have compiled for the real chip")
def test_every_configuration_compiles_and_fits():
    script = Path(__file__).with_name("compile_kernels.py")
    runs = [subprocess.Popen([sys.executable, script, chip], env=without_interpreter) for chip in ("80", "90")]
    assert [run.wait(timeout=500) for run in runs] == [0, 0]
