"""The last hop of a block of cycles: their losses and the gradient at their queries, as in `ops.landing`.

The loss type is a run-time number, so that one compiled kernel serves all four.
"""

import triton
import triton.language as tl

from coalign.ops import landing
from coalign.ops.triton.hops import PADDING_LOGIT, logits_on, running_softmax, spread_gradient

KINDS = ("regression_mse", "regression_mse_var", "regression_huber", "classification")
MSE_VAR = tl.constexpr(KINDS.index("regression_mse_var"))
HUBER = tl.constexpr(KINDS.index("regression_huber"))
CLASSIFICATION = tl.constexpr(KINDS.index("classification"))
VARIANCE_FLOOR = tl.constexpr(landing.VARIANCE_FLOOR)


@triton.jit
def _targets(starts: tl.tensor, steps: tl.tensor, shares: tl.tensor, smoothing: float) -> tl.tensor:
    return tl.where(starts[:, None] == steps[None, :], 1 - smoothing, 0.0) + smoothing * shares[None, :]


@triton.jit
def land(
    queries: tl.tensor,
    starts: tl.tensor,
    weights: tl.tensor,
    sequence: tl.tuple,
    timeline: tl.tensor,
    scoring: tl.tuple,
    differentiate: int,
    FRAMES: tl.constexpr,
) -> tl.tuple:
    """The weighted sum of the losses, and the gradient at the queries if `differentiate`."""
    kind, variance_lambda, huber_delta, smoothing = scoring
    length = sequence[3]
    start_times = tl.load(timeline + starts, starts < length, 0.0)[:, None]
    peak = tl.full(starts.shape, PADDING_LOGIT, tl.float32)
    mass = tl.zeros(starts.shape, tl.float32)
    expected_logit = tl.zeros(starts.shape, tl.float32)
    # A running mean of the offsets, with the first and second moments about it: E[t²] − μ² would cancel.
    mean = tl.zeros(starts.shape, tl.float32)
    drift = tl.zeros(starts.shape, tl.float32)
    spread = tl.zeros(starts.shape, tl.float32)
    for first in range(0, length, FRAMES):
        steps = first + tl.arange(0, FRAMES)
        logits, _ = logits_on(queries, sequence, steps)
        times = tl.load(timeline + steps, steps < length, 0.0)
        powers, peak, fade = running_softmax(logits, peak)
        earlier = mass * fade
        mass = earlier + tl.sum(powers, 1)
        if kind == CLASSIFICATION:
            expected_logit += tl.sum(_targets(starts, steps, times, smoothing) * logits, 1)
        else:
            offsets = times[None, :] - start_times
            new_mean = (earlier * mean + tl.sum(powers * offsets, 1)) / mass
            shift = mean - new_mean
            offsets -= new_mean[:, None]
            drift = drift * fade + earlier * shift + tl.sum(powers * offsets, 1)
            spread = spread * fade + earlier * shift * shift + tl.sum(powers * offsets * offsets, 1)
            mean = new_mean
    drift /= mass
    spread /= mass

    error = mean + drift
    losses = error * error
    at_error = 2 * error
    at_variance = tl.zeros(starts.shape, tl.float32)
    if kind == MSE_VAR:
        variance = spread + VARIANCE_FLOOR
        at_error /= variance
        at_variance = (variance_lambda - losses / variance) / variance
        losses = losses / variance + variance_lambda * tl.log(variance)
    if kind == HUBER:
        at_error = tl.minimum(tl.maximum(error, -huber_delta), huber_delta)
        losses = at_error * (error - at_error / 2)
    if kind == CLASSIFICATION:
        losses = (peak - expected_logit) + tl.log(mass)

    at_queries = tl.zeros(queries.shape, tl.float32)
    for first in range(0, length * differentiate, FRAMES):
        steps = first + tl.arange(0, FRAMES)
        logits, tile = logits_on(queries, sequence, steps)
        times = tl.load(timeline + steps, steps < length, 0.0)
        at_logits = tl.exp(logits - peak[:, None]) / mass[:, None]
        if kind == CLASSIFICATION:
            at_logits -= _targets(starts, steps, times, smoothing)
        else:
            offsets = times[None, :] - start_times - mean[:, None] - drift[:, None]
            at_logits *= at_error[:, None] * offsets + at_variance[:, None] * (offsets * offsets - spread[:, None])
        at_tile = tl.zeros(tile.shape, tl.float32)
        at_queries = spread_gradient(
            at_logits * weights[:, None], queries, tile, at_queries, at_tile, sequence, steps
        )
    return tl.sum(losses * weights), at_queries
