"""Label transfer on Penn Action by Synchronizer, beside linear stretch and raw DTW.

python -m benchmarks.sync DATA [accuracy|ablation] [--seeds N]
"""

import argparse
import multiprocessing
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.actions import ACTIONS, load_action, score_transfer, with_idle_frames
from benchmarks.timing import print_header, print_row
from coalign.sync import Synchronizer
from coalign.sync.baselines import linear_stretch, raw_dtw, transfer_with
from coalign.temporal import kendalls_tau

ABLATIONS = {
    "all parts": {},
    "no TCC": {"cycles": 0},
    "no template": {"phases": 0},
    "neither": {"cycles": 0, "phases": 0},
    "no noise or dropped signals": {"noise": 0, "dropout": 0},
}


def fitted(recordings: list[np.ndarray], seed: int, changes: dict) -> Synchronizer:
    torch.set_num_threads(1)
    model = Synchronizer(random_state=seed)
    model._recipe = replace(model._recipe, **changes)
    return model.fit(recordings)


def baselines(data: Path, name: str, seed: int) -> list[float]:
    action = load_action(data, name)
    return [
        s for align in (linear_stretch, raw_dtw) for s in score_transfer(action, partial(transfer_with, align))
    ]


def transfer(data: Path, name: str, seed: int, changes: dict, idle: bool = False) -> list[float]:
    """One label, five labels, and the seconds to fit and do all eleven transfers."""
    action, spans = with_idle_frames(load_action(data, name), seed) if idle else (load_action(data, name), None)
    start = time.perf_counter()
    scores = score_transfer(action, fitted(action.recordings, seed, changes).transfer_labels, spans)
    return [*scores, time.perf_counter() - start]


def order(data: Path, name: str, seed: int) -> list[float]:
    """Kendall's tau on `val`, fitted on `train`, then the same on shuffled frames."""
    action, random = load_action(data, name), np.random.default_rng(seed)
    model, held_out = (
        fitted([action.recordings[i] for i in action.train], seed, {}),
        [action.recordings[i] for i in action.val],
    )
    return [kendalls_tau(model.transform(each)) for each in (held_out, map(random.permutation, held_out))]


def run(measure: partial, seeds: int) -> np.ndarray:
    """(actions + their mean, figures), the mean over seeds."""
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.starmap(measure, [(name, seed) for name in ACTIONS for seed in range(seeds)], 1)
    means = np.array(results).reshape(len(ACTIONS), seeds, -1).mean(1)
    return np.vstack((means, means.mean(0)))


def both(scores: np.ndarray) -> str:
    return f"{scores[0]:.1f} / {scores[1]:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sequences/penn_action/<action>.npz")
    parser.add_argument("table", nargs="?", default="accuracy", choices=["accuracy", "ablation"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    data, seeds = arguments.data, arguments.seeds
    if arguments.table == "ablation":
        print_header("Training", "One label / five labels")
        for name, changes in ABLATIONS.items():
            print_row([name, both(run(partial(transfer, data, changes=changes), seeds)[-1])])
        return
    simple, taus = run(partial(baselines, data), 1), run(partial(order, data), seeds)
    ours, idle = (run(partial(transfer, data, changes={}, idle=choice), seeds) for choice in (False, True))
    print_header(
        "One label / five labels",
        "Linear stretch",
        "Raw DTW",
        "Synchronizer",
        "With idle frames",
        "Tau",
        "Tau, shuffled",
        "Seconds",
    )
    for row, name in enumerate([*ACTIONS, "Mean"]):
        scores = map(both, (simple[row], simple[row, 2:], ours[row], idle[row]))
        print_row([name, *scores, *(f"{tau:.2f}" for tau in taus[row]), f"{ours[row, 2]:.0f}"])


if __name__ == "__main__":
    main()
