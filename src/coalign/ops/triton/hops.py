"""One hop of a block of queries through a sequence, forward and backward, a tile of frames at a time.

`sequence` is (frames, bias, gradient, length, channels, scale, centred), with the pointers at its first frame.
"""

import triton
import triton.language as tl

from coalign.ops import frames
from coalign.ops.triton.dots import dot, gradient_dot

PADDING_LOGIT = tl.constexpr(frames.PADDING_LOGIT)


@triton.jit
def logits_on(queries: tl.tensor, sequence: tl.tuple, steps: tl.tensor) -> tl.tuple:
    """The (rows, steps) logits and the (steps, channels) frames behind them."""
    vectors, bias, _, length, channels, scale, _ = sequence
    features = tl.arange(0, queries.shape[1])
    inside = (steps[:, None] < length) & (features[None, :] < channels)
    tile = tl.load(vectors + steps[:, None] * channels + features[None, :], inside, 0.0)
    products = dot(queries, tl.trans(tile), tl.zeros((queries.shape[0], steps.shape[0]), tl.float32))
    return products * scale + tl.load(bias + steps, steps < length, PADDING_LOGIT)[None, :], tile


@triton.jit
def running_softmax(logits: tl.tensor, peak: tl.tensor) -> tl.tuple:
    """The tile's unnormalised weights, the new row maxima, and the factor that updates earlier sums."""
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    return tl.exp(logits - new_peak[:, None]), new_peak, tl.exp(peak - new_peak)


@triton.jit
def soft_neighbours(queries: tl.tensor, sequence: tl.tuple, FRAMES: tl.constexpr) -> tl.tuple:
    """The queries' soft nearest neighbours, and each softmax's maximum and partition sum."""
    peak = tl.full((queries.shape[0],), PADDING_LOGIT, tl.float32)
    mass = tl.zeros((queries.shape[0],), tl.float32)
    neighbours = tl.zeros(queries.shape, tl.float32)
    for first in range(0, sequence[3], FRAMES):
        logits, tile = logits_on(queries, sequence, first + tl.arange(0, FRAMES))
        weights, peak, fade = running_softmax(logits, peak)
        mass = mass * fade + tl.sum(weights, 1)
        neighbours = dot(weights, tile, neighbours * fade[:, None])
    return neighbours / mass[:, None], peak, mass


@triton.jit
def spread_gradient(
    at_logits: tl.tensor,
    queries: tl.tensor,
    tile: tl.tensor,
    at_queries: tl.tensor,
    at_tile: tl.tensor,
    sequence: tl.tuple,
    steps: tl.tensor,
) -> tl.tensor:
    """Add the logits' part to both gradients. Writes out the tile's, and returns the queries'."""
    _, _, gradient, length, channels, scale, centred = sequence
    at_logits *= scale
    at_tile = gradient_dot(tl.trans(at_logits), queries, at_tile, tile.dtype)
    at_tile -= (centred * tl.sum(at_logits, 0))[:, None] * tile.to(tl.float32)
    features = tl.arange(0, queries.shape[1])
    inside = (steps[:, None] < length) & (features[None, :] < channels)
    tl.atomic_add(gradient + steps[:, None] * channels + features[None, :], at_tile, inside, sem="relaxed")
    return gradient_dot(at_logits, tile, at_queries, tile.dtype)


@triton.jit
def _through_softmax(hop: tl.tuple, upstream: tl.tensor, sequence: tl.tuple, steps: tl.tensor) -> tl.tuple:
    queries, neighbours, peak, mass = hop
    logits, tile = logits_on(queries, sequence, steps)
    weights = tl.exp(logits - peak[:, None]) / mass[:, None]
    at_weights = gradient_dot(upstream, tl.trans(tile), tl.zeros(logits.shape, tl.float32), tile.dtype)
    return weights, at_weights - tl.sum(upstream * neighbours, 1)[:, None], tile


@triton.jit
def soft_neighbours_backward(
    hop: tl.tuple, upstream: tl.tensor, sequence: tl.tuple, FRAMES: tl.constexpr, REFINE: tl.constexpr
) -> tl.tensor:
    """The gradient at the queries. `hop` is the queries followed by the result of `soft_neighbours`."""
    residue = tl.zeros((upstream.shape[0],), tl.float32)
    if REFINE:  # in a saturated softmax the peak's gradient is all rounding; it must cancel the others'
        for first in range(0, sequence[3], FRAMES):
            weights, excess, _ = _through_softmax(hop, upstream, sequence, first + tl.arange(0, FRAMES))
            residue += tl.sum(weights * excess, 1)
    at_queries = tl.zeros(upstream.shape, tl.float32)
    for first in range(0, sequence[3], FRAMES):
        steps = first + tl.arange(0, FRAMES)
        weights, excess, tile = _through_softmax(hop, upstream, sequence, steps)
        at_tile = gradient_dot(tl.trans(weights), upstream, tl.zeros(tile.shape, tl.float32), tile.dtype)
        at_logits = weights * (excess - residue[:, None])
        at_queries = spread_gradient(at_logits, hop[0], tile, at_queries, at_tile, sequence, steps)
    return at_queries
