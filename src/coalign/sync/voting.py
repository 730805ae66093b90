"""Combining what several labelled recordings say about one recording."""

from collections.abc import Sequence

import numpy as np

from coalign.sync.matching import Match
from coalign.sync.signals import smoothed


def vote(matches: Sequence[Match], codes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, the label code with the most confident matches behind it, and their mean confidence."""
    said = np.stack([own[each.frames] for each, own in zip(matches, codes, strict=True)])  # (voters, frames)
    confidence = np.stack([each.confidence for each in matches])
    winners, most = said[0].copy(), np.zeros(said.shape[1])
    for code in np.unique(said):
        # Nearby frames help to settle a dispute, but only among the codes that a frame was given.
        backed = said == code
        support = smoothed(((0.2 + confidence) * backed).sum(0), 1.5 * matches[0].tempo) * backed.any(0)
        winners[support > most], most = code, np.maximum(support, most)
    return winners, (confidence * (said == winners)).mean(0)


def vote_on_points(matches: Sequence[Match], points: Sequence[Sequence[int]]) -> list[int]:
    """The frames of one kind of point event. The closest match says how many; those that agree say where."""
    found = [
        sorted(at for point in own for at in each.occurrences(point))
        for each, own in zip(matches, points, strict=True)
    ]
    voters = [
        (each.confidence.mean(), at) for each, own, at in zip(matches, points, found, strict=True) if len(own)
    ]
    count = len(max(voters)[1])
    return np.median([at for _, at in voters if len(at) == count], 0).astype(int).tolist()
