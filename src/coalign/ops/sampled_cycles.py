"""Listed cycles, in torch. The cycles that visit a sequence on one hop share one product with it."""

from typing import NamedTuple

import torch
from torch import Tensor

from coalign.ops.arithmetic import index_tensor, softmax, softmax_gradient
from coalign.ops.frames import Frames
from coalign.ops.landing import Scoring, score_landings


class _Seating(NamedTuple):
    """One hop's queries, laid out as (sequences, seats, ·) for a batched product."""

    sequences: slice
    seats: int
    places: Tensor  # (C,) each cycle's row among sequences × seats

    def spread(self, by_cycle: Tensor) -> Tensor:
        table = by_cycle.new_zeros((self.sequences.stop - self.sequences.start) * self.seats, by_cycle.shape[1])
        return table.index_copy_(0, self.places, by_cycle).view(-1, self.seats, by_cycle.shape[1])

    def collect(self, table: Tensor) -> Tensor:
        return table.flatten(0, 1).index_select(0, self.places)


def _seat(visits: Tensor, batch: int) -> list[_Seating]:
    """`visits` (hops, C) holds the sequence that each cycle reaches on each hop."""
    cycle_count = visits.shape[1]
    if not visits.is_cpu:  # counting the visitors would make the host wait, so every cycle gets a seat
        places = torch.add(torch.arange(cycle_count, device=visits.device), visits, alpha=cycle_count)
        return [_Seating(slice(0, batch), cycle_count, row) for row in places]
    seatings = []
    for sequences in visits.tolist():
        taken, numbers = [0] * batch, []
        for sequence in sequences:
            numbers.append(taken[sequence])
            taken[sequence] += 1
        low, seats = min(sequences), max(taken)
        seated = [(sequence - low) * seats + number for sequence, number in zip(sequences, numbers, strict=True)]
        seatings.append(_Seating(slice(low, max(sequences) + 1), seats, index_tensor(seated)))
    return seatings


def evaluate(
    frames: Frames,
    timeline: Tensor,
    visits: Tensor,
    starts: Tensor,
    weight: Tensor,
    scoring: Scoring,
    differentiate: bool,
) -> tuple[Tensor, Tensor | None]:
    """`weight` × the sum of the losses, and its gradient at `frames.vectors`, which may be overwritten.

    Cycle c starts at frame starts[c] of sequence visits[-1, c], the anchors of `frames`, and reaches
    visits[h, c] on hop h. `timeline` (B, T) is as in `score_landings`.
    """
    vectors, scale, origins = frames.vectors, frames.scale, visits[-1]
    seatings = _seat(visits, vectors.shape[0])
    queries = frames.anchored  # (C, D)
    hops = []
    for seating in seatings:
        visited, seated = vectors[seating.sequences], seating.spread(queries.mul_(scale))
        logits = torch.baddbmm(frames.bias[seating.sequences], seated, visited.mT)
        neighbours = None if seating is seatings[-1] else softmax(logits)
        hops.append((seating, visited, seated, neighbours))
        if neighbours is not None:
            queries = seating.collect(torch.bmm(neighbours, visited))
    logits = seatings[-1].collect(logits).unsqueeze(1)
    timeline = timeline.index_select(0, origins).unsqueeze(1)
    value, upstream = score_landings(logits, starts.view(-1, 1, 1), timeline, weight, scoring, differentiate)
    if upstream is None:
        return value, None

    # The gradient at a sequence is a multiple of its own frames plus products of thin factors.
    upstream = upstream.squeeze(1)
    at_bias, factors = vectors.new_zeros(vectors.shape[:2]), []
    for seating, visited, seated, neighbours in reversed(hops):
        at_output = at_logits = seating.spread(upstream)
        if neighbours is None:
            factors.append((seating.sequences, at_logits, seated))
        else:
            at_logits = softmax_gradient(torch.bmm(at_output, visited.mT), neighbours)
            # In a saturated softmax the peak's gradient is all rounding. It must cancel the others'.
            at_logits.addcmul_(neighbours, at_logits.sum(2, keepdim=True), value=-1)
            over_frames, over_channels = torch.cat((neighbours, at_logits), 1), torch.cat((at_output, seated), 1)
            factors.append((seating.sequences, over_frames, over_channels))
        at_bias[seating.sequences].add_(at_logits.sum(1))
        upstream = seating.collect(torch.bmm(at_logits, visited)).mul_(scale)
    own = at_bias.mul_(-scale).unsqueeze(2)
    gradient = vectors.mul_(own) if frames.centred else torch.zeros_like(vectors)
    for sequences, over_frames, over_channels in factors:
        gradient[sequences].baddbmm_(over_frames.mT, over_channels)
    return value, gradient.index_put_((origins, starts), upstream, accumulate=True)
