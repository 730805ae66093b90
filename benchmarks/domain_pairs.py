"""Pairs of real domains, as they are and made harder."""

from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

OFFICE, SURF, DIGITS, REVIEWS = "office31_resnet50", "office_caltech_surf", "mnist_usps", "amazon_reviews"
DOMAINS = {
    OFFICE: ["amazon", "dslr", "webcam"],
    SURF: ["amazon", "caltech", "dslr", "webcam"],
    DIGITS: ["mnist", "usps"],
    REVIEWS: ["books", "dvd", "electronics", "kitchen"],
}
# By initials. The default was tuned on these; the other pairs were held out.
TUNED = {OFFICE: "ad aw da dw wa wd", SURF: "ac aw cd da wc dw", DIGITS: "mu um", REVIEWS: "bk ed"}
STRESSED = {OFFICE: "aw wa", SURF: "ac dw", DIGITS: "mu um", REVIEWS: "bk"}


class Pair(NamedTuple):
    group: str
    name: str
    X: np.ndarray
    y: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray


def pairs(data: Path, chosen: dict[str, str], held_out: bool = False) -> Iterator[Pair]:
    for group, domains in DOMAINS.items():
        for names in permutations(domains, 2):
            if (names[0][0] + names[1][0] in chosen[group].split()) != held_out:
                source, target = (np.load(data / "domains" / group / f"{name}.npz") for name in names)
                X, X_target = source["X"].astype(np.float32), target["X"].astype(np.float32)
                yield Pair(group, "→".join(names), X, source["y"], X_target, target["y"])


def stressed(data: Path, seed: int = 0) -> Iterator[Pair]:
    random = np.random.default_rng(seed)
    for pair in pairs(data, STRESSED):
        name, classes = f"{pair.group} {pair.name}", random.permutation(np.unique(pair.y))
        shares = {"shares 1:20": np.geomspace(1, 0.05, len(classes))}
        if len(classes) > 2:
            shares["half the classes absent"] = np.arange(len(classes)) < len(classes) // 2
        for group, share in shares.items():
            kept = (
                random.random(len(pair.y_target))
                < share[np.argsort(classes)][np.unique(pair.y_target, return_inverse=True)[1]]
            )
            yield Pair(group, name, pair.X, pair.y, pair.X_target[kept], pair.y_target[kept])
        if pair.name in ("amazon→webcam", "amazon→caltech", "usps→mnist", "books→kitchen"):
            units, zeros = 10 ** random.uniform(-3, 3, pair.X.shape[1]), 10 * random.normal(size=pair.X.shape[1])
            X, X_target = (((rows + zeros) * units).astype(np.float32) for rows in (pair.X, pair.X_target))
            yield Pair("columns in units 1e-3 to 1e3", name, X, pair.y, X_target, pair.y_target)
            half = random.random(len(pair.y)) < 0.5
            yield Pair("no shift", name.split("→")[0], pair.X[half], pair.y[half], pair.X[~half], pair.y[~half])
