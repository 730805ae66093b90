"""Values and gradients of dalib 0.2 and DLC2Action 1.0."""

import json
from pathlib import Path

import pytest
import torch

from coalign.domain import GaussianKernel, JointMultipleKernelMaximumMeanDiscrepancy, Theta
from coalign.temporal import compute_alignment_loss

TCC, JMMD = (json.loads((Path(__file__).parent / "golden" / f"{n}.json").read_text()) for n in ("tcc", "jmmd"))


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def assert_golden(actual, expected):
    torch.testing.assert_close(actual, leaf(expected), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("case", TCC["cases"], ids=lambda case: case["name"])
def test_tcc(case):
    embs = leaf(TCC["embs"])
    loss = compute_alignment_loss(embs, **case["options"])
    loss.backward()
    assert_golden(loss, case["loss"])
    assert_golden(embs.grad, case["grad"])


@pytest.mark.parametrize("case", JMMD["cases"], ids=lambda case: case["name"])
def test_jmmd(case):
    source, target = [leaf(rows) for rows in JMMD["source"]], [leaf(rows) for rows in JMMD["target"]]
    kernels = [[GaussianKernel(**options) for options in layer] for layer in case["kernels"]]
    thetas = [Theta(rows.shape[1]) for rows in source] if case.get("grad_theta_weights") else None
    loss = JointMultipleKernelMaximumMeanDiscrepancy(kernels, case["linear"], thetas).double()(source, target)
    loss.backward()
    assert_golden(loss, case["loss"])
    for rows, expected in zip(source + target, case["grad_source"] + case["grad_target"], strict=True):
        assert_golden(rows.grad, expected)
    for theta, expected in zip(thetas or [], case.get("grad_theta_weights") or [], strict=True):
        assert_golden(theta.layer1.weight.grad, expected)
