"""Drawing cycles and their start frames, without reading the device."""

from typing import NamedTuple

import torch
from torch import Tensor

from coalign.ops.checks import check_count
from coalign.ops.cycle_consistency import linked_sequences
from coalign.ops.random import uniform


class Cycles(NamedTuple):
    visits: Tensor  # (hops, C): the sequence reached on each hop; the last is where the cycle began
    starts: Tensor  # (C,)
    possible: Tensor | None = None  # 0-d; if false, no cycle exists and the other fields are only in range


def gen_cycles(
    num_cycles: int, batch_size: int, cycle_length: int = 2, *, generator: torch.Generator | None = None
) -> Tensor:
    """(num_cycles, cycle_length + 1) independent cycles, uniform over the orders of distinct sequences.

    >>> cycles = gen_cycles(5, batch_size=4)
    >>> cycles.shape, bool((cycles[:, 0] == cycles[:, -1]).all())
    (torch.Size([5, 3]), True)
    """
    check_count("num_cycles", num_cycles, 1)
    check_count("cycle_length", cycle_length, 2)
    check_count("batch_size", batch_size, cycle_length)
    batch = torch.empty(batch_size, 1, device=None if generator is None else generator.device)
    visits = draw_cycles(batch, None, None, num_cycles, cycle_length, generator).visits
    return torch.cat((visits[-1:], visits)).T.contiguous()


def draw_cycles(
    batch: Tensor,
    valid: Tensor | None,
    groups: Tensor | None,
    count: int,
    hops: int,
    generator: torch.Generator | None,
) -> Cycles:
    """Cycles through a (B, T, ...) batch, uniform over ordered tuples of usable sequences in one group."""
    size, length = batch.shape[:2]
    draws = uniform(batch, count, size + 2, generator)
    keys, for_origin, for_start = draws.split_with_sizes((size, 1, 1), 1)
    frames_so_far = None if valid is None else valid.cumsum(1, dtype=torch.int32)
    possible = None
    # A cycle takes the sequences with the smallest random keys, its origin last. Others' keys are raised.
    if groups is not None:
        linked = linked_sequences(valid, groups)
        partners = linked.sum(1, keepdim=True) - 1
        cycles_from = (partners - torch.arange(hops - 1, device=batch.device)).clamp_min(0).float()
        cycles_so_far = (cycles_from / size).prod(1).cumsum(0)
        origins = _locate(cycles_so_far, for_origin * cycles_so_far[-1])
        keys = torch.where(linked.index_select(0, origins), keys, 2.0).scatter(1, origins.unsqueeze(1), 1.0)
        others = keys.topk(hops - 1, largest=False).indices
        visits, possible = torch.cat((others.T, origins.unsqueeze(0))), cycles_so_far[-1] > 0
    else:
        if frames_so_far is not None:
            keys = torch.where(frames_so_far[:, -1] > 0, keys, 2.0)
        smallest, chosen = keys.topk(hops, largest=False)
        visits, possible = chosen.T, None if valid is None else smallest[0, -1] < 2
    if frames_so_far is None:
        return Cycles(visits, (for_start.squeeze(1) * length).long(), possible)
    candidates = frames_so_far.index_select(0, visits[-1])
    return Cycles(visits, _locate(candidates, (for_start * candidates[:, -1:]).int()), possible)


def _locate(running_totals: Tensor, levels: Tensor) -> Tensor:
    """For (C, 1) levels, the first position where the total exceeds each; the last if it never does."""
    return torch.searchsorted(running_totals, levels, right=True).view(-1).clamp_max(running_totals.shape[-1] - 1)
