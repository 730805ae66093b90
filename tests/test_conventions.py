"""What every loss promises about autograd, precision, global state and memory."""

import subprocess
import sys

import pytest
import torch
from harness import LOSSES, fixed, value_and_gradient
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from coalign.domain import mmd

every_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=list(LOSSES))


class Outputs(TorchDispatchMode):
    """Counts operations and notes the largest tensor that any of them made."""

    count = largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.count += 1
        self.largest = max([self.largest, *(t.numel() for t in tree_leaves(result) if torch.is_tensor(t))])
        return result


@every_loss
def test_backward_may_run_twice(loss):
    x = torch.randn(2, 9, 4, requires_grad=True)
    value = loss(x)
    (first,), (second,) = (torch.autograd.grad(value, x, retain_graph=True) for _ in range(2))
    assert first.any() and torch.equal(first, second)


@every_loss
def test_second_derivatives_are_refused(loss):
    x = torch.randn(2, 9, 4, requires_grad=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss(x), x, create_graph=True)


def test_a_wrapped_kernel_has_second_derivatives():
    x, kernel = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True), fixed(2)
    assert torch.autograd.gradgradcheck(lambda x: mmd(x[0], x[1], [lambda rows: kernel(rows)]), x)


@every_loss
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_gradient_work_without_gradients(loss, mode):
    x = torch.randn(2, 9, 4, requires_grad=True)
    with mode():
        value = loss(x)
    with Outputs() as training:
        expected = loss(x)
    with torch.no_grad(), Outputs() as scoring:
        loss(x)
    expected.backward()
    assert value == expected and not value.requires_grad
    assert scoring.count < training.count


@every_loss
def test_autocast_and_layout_change_nothing(loss):
    x = torch.randn(2, 9, 4)
    expected = value_and_gradient(loss, [x])
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(value_and_gradient(loss, [x]), expected, rtol=0, atol=0)
    for strided in (
        x.mT.contiguous().mT,
        x.repeat_interleave(2, 1)[:, ::2],
        x.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    ):
        torch.testing.assert_close(value_and_gradient(loss, [strided]), expected, rtol=1e-3, atol=1e-4)


@every_loss
def test_inputs_and_global_state_are_left_alone(loss):
    def state():
        denormal = (torch.tensor(1e-40) * 1).item()
        flags = torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.backends.mkldnn.enabled
        return denormal, flags, torch.get_rng_state().tolist(), x.tolist()

    x = torch.randn(2, 300, 40)
    before = state()
    value_and_gradient(loss, [x])
    assert state() == before


@every_loss
def test_no_tensor_grows_with_the_square(loss):
    with Outputs() as outputs:
        value_and_gradient(loss, [torch.randn(2, 3000, 4)])
    assert outputs.largest < 3000 * 3000 / 8


def test_imports_stay_light():
    program = """
import sys
import coalign
assert "torch" not in sys.modules
import torch
packages = lambda: {name.split(".")[0] for name in sys.modules} - set(sys.stdlib_module_names)
before = packages()
from coalign.domain import mmd
from coalign.temporal import TCCLoss
mmd(torch.randn(4, 3), torch.randn(4, 3)), TCCLoss()(torch.randn(2, 3, 4))
assert packages() == before, packages() - before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
