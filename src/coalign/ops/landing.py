"""Scoring where a cycle lands, with the gradient at its last logits."""

from typing import NamedTuple

import torch
from torch import Tensor

from coalign.ops.arithmetic import softmax, softmax_gradient

VARIANCE_FLOOR = 1e-7


class Scoring(NamedTuple):
    loss_type: str
    variance_lambda: float
    huber_delta: float
    label_smoothing: float


SCORING_SCHEMA = "str loss_type, float variance_lambda, float huber_delta, float label_smoothing"


def score_landings(
    logits: Tensor, starts: Tensor, timeline: Tensor, weights: Tensor, scoring: Scoring, differentiate: bool
) -> tuple[Tensor, Tensor | None]:
    """The weighted sum of the cycles' losses, and its gradient at `logits`, which may be overwritten.

    logits (P, R, T); starts (P, R, 1) and weights (P, R, 1), or broadcastable to that. `timeline` (P, 1, T)
    holds each frame's time, or for classification its share of the label smoothing.
    """
    starts = starts.expand(*logits.shape[:2], 1)
    if scoring.loss_type == "classification":
        return _classification(logits, starts, timeline, weights, scoring.label_smoothing, differentiate)
    # Times relative to the start keep a near miss exact.
    offsets = timeline - timeline.gather(2, starts.mT).mT
    return score_offsets(logits, offsets, weights, scoring, differentiate)


def score_offsets(
    logits: Tensor, offsets: Tensor, weights: Tensor, scoring: Scoring, differentiate: bool
) -> tuple[Tensor, Tensor | None]:
    """The regression losses, given each frame's time minus the start's. Overwrites both tensors."""
    landing = softmax(logits)
    scratch = landing * offsets
    error = scratch.sum(-1, keepdim=True)
    offsets.sub_(error)  # now near zero at the peak, so that a saturated softmax's gradient does not cancel
    if scoring.loss_type == "regression_mse_var":
        variance = torch.mul(landing, offsets, out=scratch).mul_(offsets).sum(-1, keepdim=True)
        variance.add_(VARIANCE_FLOOR)
        pull = error / variance
        misfit = pull * error
        losses = torch.add(misfit, variance.log(), alpha=scoring.variance_lambda)
    else:
        huber = scoring.loss_type == "regression_huber"
        pull = error.clamp(-scoring.huber_delta, scoring.huber_delta) if huber else 2 * error
        losses = torch.add(error, pull, alpha=-0.5).mul_(pull) if huber else error * error
    value = losses.mul_(weights).sum()
    if not differentiate:
        return value, None
    pull.mul_(weights)
    if scoring.loss_type == "regression_mse_var":
        at_variance = torch.rsub(misfit, scoring.variance_lambda).div_(variance).mul_(weights)
        pull = torch.mul(offsets, at_variance, out=scratch).add_(pull, alpha=2)
    return value, softmax_gradient(offsets.mul_(pull), landing)


def _classification(
    logits: Tensor, starts: Tensor, shares: Tensor, weights: Tensor, smoothing: float, differentiate: bool
) -> tuple[Tensor, Tensor | None]:
    logits.sub_(logits.amax(-1, keepdim=True))
    expected = logits.gather(2, starts).mul_(1 - smoothing)
    if smoothing:
        expected.add_((logits * shares).sum(-1, keepdim=True), alpha=smoothing)
    landing = softmax(logits)
    # The largest logit is now 0, so the largest probability is one over the partition sum.
    value = expected.add_(landing.amax(-1, keepdim=True).log_()).mul_(weights).sum().neg_()
    if not differentiate:
        return value, None
    if smoothing:
        landing.sub_(shares, alpha=smoothing)
    return value, landing.scatter_add_(2, starts, expected.fill_(smoothing - 1)).mul_(weights)
