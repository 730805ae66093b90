"""Target accuracy of DomainAdaptiveClassifier beside source only and JAN, on real pairs of domains.

python -m benchmarks.adapt DATA [accuracy|stress|ablation|held-out] [--seeds N] [--only TEXT]
"""

import argparse
import multiprocessing
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.domain_pairs import TUNED, Pair, pairs, stressed
from benchmarks.timing import print_header, print_row
from coalign.adapt import DomainAdaptiveClassifier

ABLATIONS = {
    "no JMMD": {"jmmd": 0},
    "no pseudo-labels for the network": {"pseudo_labels": 0},
    "no discriminant": {"discriminant": 0},
    "no neighbour graph": {"smoothing": 0},
    "no allowance for class shares": {"share_weights": 0, "share_prior": 0},
    "no input noise": {"noise": 0},
}


def score(job: tuple[Pair, str, dict, int]) -> tuple[float, float, float]:
    """Accuracy, mean confidence and the accuracy of the more confident half, in percent."""
    pair, method, changes, seed = job
    torch.set_num_threads(1)
    model = DomainAdaptiveClassifier(method, random_state=seed)
    model._recipe = replace(model._recipe, **changes)
    model.fit(pair.X, pair.y, X_target=pair.X_target)
    probabilities = model.predict_proba(pair.X_target)
    right, confidence = model.classes_[probabilities.argmax(1)] == pair.y_target, probabilities.max(1)
    return (100 * right.mean(), 100 * confidence.mean(), 100 * right[confidence >= np.median(confidence)].mean())


def run(listed: list[Pair], method: str, changes: dict, seeds: int) -> np.ndarray:
    """(pairs, 3), the mean over seeds."""
    jobs = [(pair, method, changes, seed) for pair in listed for seed in range(seeds)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        return np.array(list(pool.imap(score, jobs))).reshape(len(listed), seeds, 3).mean(1)


def by_group(listed: list[Pair]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, pair in enumerate(listed):
        groups[pair.group].append(index)
    return groups


def compare(listed: list[Pair], seeds: int) -> None:
    plain, jan, ours = (run(listed, method, {}, seeds) for method in ("source-only", "jan", "auto"))
    print_header(
        "Set",
        "Pairs",
        "Source only",
        "JAN",
        "Default",
        "Least gain on a pair",
        "Mean confidence",
        "More confident half",
    )
    gains = ours[:, 0] - plain[:, 0]
    for group, rows in by_group(listed).items():
        means = [f"{each[rows, 0].mean():.1f}" for each in (plain, jan, ours)]
        trust = [f"{ours[rows, column].mean():.0f}" for column in (1, 2)]
        print_row([group, len(rows), *means, f"{gains[rows].min():+.1f}", *trust])
    for pair, gain in zip(listed, gains, strict=True):
        if gain < -1:
            print(f"More than a point below source only: {pair.group}, {pair.name}: {gain:+.1f}")


def ablate(listed: list[Pair], seeds: int) -> None:
    groups = by_group(listed)
    print_header("One network", *groups)
    for name, changes in {"all parts": {}, **ABLATIONS}.items():
        scores = run(listed, "auto", {"members": 1, **changes}, seeds)
        print_row([name, *(f"{scores[rows, 0].mean():.1f}" for rows in groups.values())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds domains/<set>/<domain>.npz")
    parser.add_argument(
        "table", nargs="?", default="accuracy", choices=["accuracy", "stress", "ablation", "held-out"]
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="compare on the sets whose name contains this")
    arguments = parser.parse_args()
    data, table = arguments.data, arguments.table
    if table == "ablation":
        ablate([*pairs(data, TUNED), *(p for p in stressed(data) if p.group == "shares 1:20")], arguments.seeds)
    else:
        listed = stressed(data) if table == "stress" else pairs(data, TUNED, table == "held-out")
        compare([pair for pair in listed if arguments.only in pair.group], arguments.seeds)


if __name__ == "__main__":
    main()
