"""Joint maximum mean discrepancy (Long et al., ICML 2017) and the parts of a Joint Adaptation Network."""

from coalign.domain.adversarial import GradientReverseLayer, Theta
from coalign.domain.classifier import ImageClassifier
from coalign.domain.discrepancy import jmmd, mmd
from coalign.domain.kernels import GaussianKernel
from coalign.domain.modules import (
    JointMultipleKernelMaximumMeanDiscrepancy,
    MultipleKernelMaximumMeanDiscrepancy,
)
from coalign.domain.shift import ShiftResult, shift_test

__all__ = [
    "GaussianKernel",
    "GradientReverseLayer",
    "ImageClassifier",
    "JointMultipleKernelMaximumMeanDiscrepancy",
    "MultipleKernelMaximumMeanDiscrepancy",
    "ShiftResult",
    "Theta",
    "jmmd",
    "mmd",
    "shift_test",
]
