"""How much each recording resembles the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coalign.sync.matching import match

_PROBES, _FRAMES = 12, 1000


class Typicality(NamedTuple):
    overall: float  # mean confidence of the others' matches to it: high for a good reference
    closest: float  # that of its own best few matches: low only if it resembles none


def typicality(described: Sequence[np.ndarray], tempo: float) -> list[Typicality]:
    """Each recording is compared with a dozen others, at a coarse rate if they are long."""
    stride = -(-max(map(len, described)) // _FRAMES)
    coarse = [each[:: min(stride, len(each) // 2)] for each in described]
    probes = np.unique(np.linspace(0, len(coarse) - 1, _PROBES).round().astype(int))
    results = []
    for index, own in enumerate(coarse):
        others = [coarse[probe] for probe in probes if probe != index]
        inward = [match(other, own, max(1, tempo / stride)).confidence.mean() for other in others]
        outward = sorted(match(own, other, max(1, tempo / stride)).confidence.mean() for other in others)
        results.append(Typicality(float(np.mean(inward)), float(np.mean(outward[-3:]))))
    return results
