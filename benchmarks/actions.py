"""Penn Action poses with phase labels, and the protocol that scores a transfer of labels."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

ACTIONS = ["golf_swing", "baseball_swing", "tennis_forehand", "baseball_pitch", "jumping_jacks", "pushups"]
Transfer = Callable[[list[np.ndarray], list[np.ndarray], list[np.ndarray]], list[np.ndarray]]


class Action(NamedTuple):
    recordings: list[np.ndarray]
    phases: list[np.ndarray]
    train: list[int]
    val: list[int]


def load_action(data: Path, name: str) -> Action:
    file = np.load(data / "sequences" / "penn_action" / f"{name}.npz")
    xy, cuts = file["xy"].astype(float), np.cumsum(file["length"])[:-1]
    xy[(xy <= 1.5).all(2)] = np.nan
    train, val = (np.flatnonzero(file["split"] == split).tolist() for split in ("train", "val"))
    return Action(np.split(xy, cuts), np.split(file["phase"], cuts), train, val)


def with_idle_frames(action: Action, seed: int) -> tuple[Action, list[slice]]:
    """Each end held for up to half the recording's length, with a pixel of jitter, and where the original is."""
    random, recordings, phases, spans = np.random.default_rng(seed), [], [], []
    for recording, phase in zip(action.recordings, action.phases, strict=True):
        before, after = random.integers(0, len(recording) // 2 + 1, 2)
        frames = np.arange(-before, len(recording) + after)
        held = frames.clip(0, len(recording) - 1)
        jitter = random.normal(size=recording[held].shape) * (frames != held)[:, None, None]
        recordings.append(recording[held] + jitter)
        phases.append(phase[held])
        spans.append(slice(before, before + len(recording)))
    return action._replace(recordings=recordings, phases=phases), spans


def score_transfer(action: Action, transfer: Transfer, spans: list[slice] | None = None) -> tuple[float, float]:
    """Percent of `val` frames with the right phase, from one label and from five. Idle frames do not count."""

    def score(labelled: list[int]) -> float:
        known = [action.recordings[i] for i in labelled], [action.phases[i] for i in labelled]
        predicted = transfer(*known, [action.recordings[i] for i in action.val])
        right = [
            (ours == action.phases[i])[spans[i] if spans else slice(None)]
            for i, ours in zip(action.val, predicted, strict=True)
        ]
        return 100 * np.mean([each.mean() for each in right])

    return np.mean([score([index]) for index in action.train[:10]]), score(action.train[:5])
