"""Temporal cycle consistency (Dwibedi et al., CVPR 2019), dynamic time warping, and measures of alignment."""

from coalign.temporal.losses import compute_alignment_loss, compute_stochastic_alignment_loss, regression_loss
from coalign.temporal.metrics import kendalls_tau, phase_classification, phase_progression
from coalign.temporal.module import TCCLoss
from coalign.temporal.sampling import gen_cycles
from coalign.temporal.warping import Warp, dtw

__all__ = [
    "TCCLoss",
    "Warp",
    "compute_alignment_loss",
    "compute_stochastic_alignment_loss",
    "dtw",
    "gen_cycles",
    "kendalls_tau",
    "phase_classification",
    "phase_progression",
    "regression_loss",
]
