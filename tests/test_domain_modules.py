import oracle
import pytest
import torch
from harness import domains, fixed, tracked
from torch import nn

from coalign.domain import (
    GaussianKernel,
    GradientReverseLayer,
    ImageClassifier,
    JointMultipleKernelMaximumMeanDiscrepancy,
    MultipleKernelMaximumMeanDiscrepancy,
    Theta,
    tllib,
)


@pytest.mark.parametrize("linear", [True, False])
def test_modules_add_the_published_constant(linear):
    source, target = domains(9, 5)
    kernels, estimator = [tracked(0.5, 1), [fixed(1)]], "linear" if linear else "unbiased"
    joint = JointMultipleKernelMaximumMeanDiscrepancy(kernels, linear)(source, target)
    single = MultipleKernelMaximumMeanDiscrepancy(kernels[0], linear)(source[0], target[0])
    for value, depth in ((joint, 2), (single, 1)):
        expected = oracle.jmmd(source[:depth], target[:depth], kernels[:depth], estimator) + 1 / 8 + 1 / 4
        assert value.item() == pytest.approx(expected.item(), rel=1e-5)


def test_kernels_and_thetas_are_submodules():
    learned = nn.Linear(7, 1)
    loss = JointMultipleKernelMaximumMeanDiscrepancy([[learned], [lambda x: x @ x.T]], thetas=[Theta(7), Theta(3)])
    assert {"kernels.0.0.weight", "thetas.1.layer1.bias"} <= set(loss.state_dict())
    assert [parameter.dtype for parameter in loss.double().parameters()] == [torch.float64] * 6


def test_a_missing_layer_or_theta_is_refused():
    with pytest.raises(ValueError, match="kernels has 2 groups"):
        JointMultipleKernelMaximumMeanDiscrepancy([tracked(1), tracked(1)])(*domains(4, 4, (3,)))
    with pytest.raises(ValueError, match="thetas must have one entry a layer, 2, got 1"):
        JointMultipleKernelMaximumMeanDiscrepancy([tracked(1), tracked(1)], thetas=[Theta(3)])


def test_theta_raises_the_loss_while_features_lower_it():
    source, target = domains(16, 16, (4,))
    loss = JointMultipleKernelMaximumMeanDiscrepancy([[fixed(2)]], linear=False, thetas=[Theta(4)])
    source[0].requires_grad_()
    before = loss(source, target)
    before.backward()
    assert loss([source[0] - 0.1 * source[0].grad], target) < before
    torch.optim.SGD(loss.parameters(), lr=0.1).step()
    assert loss(source, target) > before


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_thetas_take_input_of_another_precision(dtype):
    source, target = domains(8, 8, (4,), dtype)
    plain = JointMultipleKernelMaximumMeanDiscrepancy([tracked(1)])(source, target)
    mapped = JointMultipleKernelMaximumMeanDiscrepancy([tracked(1)], thetas=[Theta(4)])(source, target)
    torch.testing.assert_close(mapped, plain, rtol=1e-5, atol=1e-6)


def test_gradient_reversal():
    x = torch.randn(3, requires_grad=True)
    y = GradientReverseLayer()(x, 0.5)
    assert torch.equal(x, y)
    y.mul_(2).sum().backward()
    assert x.grad.tolist() == [-1.0] * 3


def test_an_unused_sigma_warns():
    with pytest.warns(UserWarning, match="sigma is unused"):
        kernel = GaussianKernel(1.0)
    rows = torch.randn(5, 3)
    assert torch.equal(kernel(rows), GaussianKernel()(rows))


def test_classifier_has_the_published_layout():
    network = ImageClassifier(nn.Linear(5, 8), 3, bottleneck_dim=4)
    for mode in (True, False):
        logits, features = network.train(mode)(torch.randn(6, 5))
        assert (logits.shape, features.shape) == ((6, 3), (6, 4))
    assert (network.num_classes, network.features_dim) == (3, 4)
    assert {"backbone.weight", "bottleneck.0.weight", "bottleneck.1.running_mean", "head.bias"} <= set(
        network.state_dict()
    )
    assert [group["lr_mult"] for group in network.get_parameters()] == [0.1, 1, 1]


@pytest.mark.parametrize(("finetune", "rates"), [(True, [0.05, 0.5, 0.5]), (False, [0.5, 0.5, 0.5])])
def test_tllib_classifier_pools_and_sets_rates(finetune, rates):
    backbone = nn.Conv2d(3, 8, 1)
    backbone.out_features = 8
    network, images = tllib.ImageClassifier(backbone, 3, finetune=finetune), torch.randn(4, 3, 5, 5)
    assert [tuple(part.shape) for part in network(images)] == [(4, 3), (4, 256)]
    assert network.eval()(images).shape == (4, 3)
    assert [group["lr"] for group in network.get_parameters(0.5)] == rates
    with pytest.raises(ValueError, match="out_features=8"):
        ImageClassifier(backbone, 3)(images)
