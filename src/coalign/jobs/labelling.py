"""Carrying labelled events to the other recordings, and scoring that on the labelled ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from coalign.io.events import Event, frame_span, in_unit
from coalign.io.recordings import Recording
from coalign.sync.baselines import linear_stretch, raw_dtw, transfer_with
from coalign.sync.matching import Match
from coalign.sync.voting import vote, vote_on_points

Matcher = Callable[[str, str], Match]  # by the recordings' names
_MAX_VOTERS = 8  # the labelled recordings that match best
_MAX_LEFT_OUT = 6


def _is_point(event: Event) -> bool:
    return event.end is None or event.end == event.start


class Labelling:
    """Each frame of a labelled recording gets one code for its combination of behaviours."""

    def __init__(self, events: Sequence[Event], recordings: Mapping[str, Recording]) -> None:
        self.events, self.recordings, self.unit = events, recordings, events[0].unit
        self.names = list(dict.fromkeys(event.recording for event in events))
        self.behaviours = list(dict.fromkeys((e.subject, e.label) for e in events if not _is_point(e)))
        self.points: dict[tuple[str, str], dict[str, list[int]]] = {}
        active = {name: np.zeros((len(recordings[name]), len(self.behaviours) + 1), bool) for name in self.names}
        for event in events:
            (start, stop), key = frame_span(event, recordings[event.recording]), (event.subject, event.label)
            if _is_point(event):
                self.points.setdefault(key, {}).setdefault(event.recording, []).append(start)
            else:
                active[event.recording][start:stop, self.behaviours.index(key)] = True
        self.combinations, codes = np.unique(np.concatenate(list(active.values())), axis=0, return_inverse=True)
        cuts = np.cumsum([len(each) for each in active.values()])[:-1]
        self.codes = dict(zip(self.names, np.split(codes.reshape(-1), cuts), strict=True))

    def _voters(self, name: str, matcher: Matcher) -> dict[str, Match]:
        matches = {other: matcher(name, other) for other in self.names if other != name}
        best = sorted(matches, key=lambda other: -matches[other].confidence.mean())[:_MAX_VOTERS]
        return {other: matches[other] for other in best}

    def predict(self, name: str, matcher: Matcher) -> Iterator[tuple[Event, float]]:
        """The events of an unlabelled recording, each with its confidence."""
        recording, voters = self.recordings[name], self._voters(name, matcher)
        codes, confidence = vote(list(voters.values()), [self.codes[other] for other in voters])

        def event(key: tuple[str, str], start: int, stop: int | None) -> tuple[Event, float]:
            end = None if stop is None else in_unit(stop, recording, self.unit)
            found = Event(name, in_unit(start, recording, self.unit), end, key[1], self.unit, key[0])
            return found, float(confidence[start : stop or start + 1].mean())

        for key, active in zip(self.behaviours, self.combinations[codes].T, strict=False):
            for start, stop in (
                np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2).tolist()
            ):
                yield event(key, start, stop)
        for key, points in self.points.items():
            if any(other in points for other in voters):
                for frame in vote_on_points(list(voters.values()), [points.get(other, []) for other in voters]):
                    yield event(key, frame, None)

    def leave_one_out(self, matcher: Matcher) -> dict[str, float] | None:
        """The share of frames with exactly the right behaviours, when each labelled recording is predicted."""
        if len(self.names) < 2 or not self.behaviours:
            return None
        scores = []
        for name in self.names[:_MAX_LEFT_OUT]:
            voters = self._voters(name, matcher)
            codes, known = (
                [self.codes[other] for other in voters],
                [self.recordings[other].values for other in voters],
            )
            guesses = [
                transfer_with(f, known, codes, [self.recordings[name].values])[0]
                for f in (linear_stretch, raw_dtw)
            ]
            scores.append(
                [(each == self.codes[name]).mean() for each in (vote(list(voters.values()), codes)[0], *guesses)]
            )
        return dict(zip(("coalign", "linear_stretch", "raw_dtw"), np.mean(scores, 0).tolist(), strict=True))


def event_table(given: Sequence[Event], predicted: Sequence[tuple[Event, float]]) -> pd.DataFrame:
    """The given rows as they came, then each other recording's in order of time."""
    rows: list[dict[str, Any]] = [{**vars(event), "origin": "given", "confidence": None} for event in given]
    for _, found in groupby(predicted, lambda each: each[0].recording):
        ordered = sorted(found, key=lambda each: each[0].start)
        rows += [{**vars(event), "origin": "predicted", "confidence": round(sure, 3)} for event, sure in ordered]
    table = pd.DataFrame(rows)
    for column in ("start", "end"):
        table[column] = [
            "" if pd.isna(value) else np.format_float_positional(value, trim="-") for value in table[column]
        ]
    return table if table["subject"].any() else table.drop(columns="subject")
