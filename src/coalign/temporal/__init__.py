"""Temporal cycle consistency (Dwibedi et al., CVPR 2019)."""

from coalign.temporal.losses import compute_alignment_loss, compute_stochastic_alignment_loss, regression_loss
from coalign.temporal.module import TCCLoss
from coalign.temporal.sampling import gen_cycles

__all__ = [
    "TCCLoss",
    "compute_alignment_loss",
    "compute_stochastic_alignment_loss",
    "gen_cycles",
    "regression_loss",
]
