"""One phase for each frame, consistent across recordings, from aligning them all to their average."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from coalign.sync.matching import match
from coalign.temporal import dtw

_ROUNDS = 4
_ENOUGH_TO_AVERAGE = 30


def _warped(recording: np.ndarray, template: np.ndarray) -> np.ndarray:
    path = dtw(recording, template).path
    firsts = np.searchsorted(path[:, 1], np.arange(len(template)))
    return np.add.reduceat(recording[path[:, 0]], firsts) / np.bincount(path[:, 1])[:, None].astype(np.float32)


def phases(described: Sequence[np.ndarray], tempo: float) -> list[np.ndarray | None]:
    """From 0 to 1 for each frame, or None for a recording that does not follow the common order."""
    partners = [*described[1:], described[0]]
    in_order = [len(match(a, b, tempo).pieces) == 1 for a, b in zip(described, partners, strict=True)]
    if np.mean(in_order) <= 0.5:
        return [None] * len(described)
    template = sorted(described, key=len)[len(described) // 2]
    # An average of stretched recordings is the more neutral start. But among few, each would recognise its
    # own share of it and stay merely stretched.
    if len(described) >= _ENOUGH_TO_AVERAGE:
        shares = np.linspace(0, 1, int(np.median([len(each) for each in described])))
        template = np.mean([each[(shares * (len(each) - 1)).round().astype(int)] for each in described], 0)
    for _ in range(_ROUNDS):
        template = np.mean([_warped(each, template) for each in described], 0)
    matches = [match(each, template, tempo) for each in described]
    # Ranks give each phase as many frames, however the template happens to be paced.
    ranks = rankdata(np.concatenate([each.frames for each in matches]))
    parts = np.split(ranks / len(ranks), np.cumsum([len(each) for each in described])[:-1])
    return [part if len(each.pieces) == 1 else None for part, each in zip(parts, matches, strict=True)]
