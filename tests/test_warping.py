import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import kendalltau
from sklearn.metrics import r2_score
from sklearn.svm import SVC

from coalign.temporal import dtw, kendalls_tau, phase_classification, phase_progression, warping


def least_cost(costs, band, skip):
    n, m = costs.shape
    table = np.full((n + 1, m + 1), np.inf)
    table[0, 0] = 0
    if skip is not None:
        table[0], table[:, 0] = skip * np.arange(m + 1), skip * np.arange(n + 1)
    slope = (m - 1) / max(n - 1, 1)
    for i, j in itertools.product(range(n), range(m)):
        if band is None or n == 1 or abs(j - i * slope) <= max(band, slope / 2, 0.5) + 1e-9:
            table[i + 1, j + 1] = costs[i, j] + min(table[i, j], table[i, j + 1], table[i + 1, j])
    if skip is None:
        return table[-1, -1]
    return min((edge[:0:-1] + skip * np.arange(len(edge) - 1)).min() for edge in (table[-1], table[:, -1]))


@settings(max_examples=200)
@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([1, 7]),
    st.sampled_from([None, 0, 2, 9]),
    st.booleans(),
    st.sampled_from([3, 8, 512]),
)
def test_dtw_finds_the_best_path(n, m, channels, band, open_ends, tile):
    random = np.random.default_rng(n * m)
    a, b = (random.normal(size=(length, channels)).cumsum(0) + 1000 for length in (n, m))
    costs = cdist(a, b, "sqeuclidean")
    skip = costs.mean() / 4 if open_ends else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(warping, "TILE", tile)
        patch.setattr(warping, "_KEPT_CELLS", 100)
        path, distance = dtw(a, b, band=band, open_ends=open_ends, skip_cost=skip)
    assert {tuple(step) for step in np.diff(path, axis=0)} <= {(0, 1), (1, 0), (1, 1)}
    assert distance**2 == pytest.approx(costs[path[:, 0], path[:, 1]].sum())
    left_out = path[0].sum() + n + m - 2 - path[-1].sum()
    assert open_ends or left_out == 0
    assert distance**2 + left_out * (skip or 0) == pytest.approx(least_cost(costs, band, skip))


def test_open_ends_find_the_overlap():
    walk = torch.randn(300, 5).cumsum(0)
    path, distance = dtw(walk[:200], walk[80:], open_ends=True)
    assert distance == 0 and path[0].tolist() == [80, 0] and path[-1].tolist() == [199, 119]
    path = dtw(walk[:200] + 0.2 * torch.randn(200, 5), walk[80:].repeat_interleave(2, 0), open_ends=True).path
    assert abs(path[0] - [80, 0]).max() <= 2 and abs(path[-1] - [199, 239]).max() <= 4


@pytest.mark.parametrize(
    ("a", "message"), [([], "not be empty"), ([1, np.nan], "frame 1"), (np.ones((3, 2)), "same channels")]
)
def test_bad_sequences_are_named(a, message):
    with pytest.raises(ValueError, match=message):
        dtw(a, [1.0, 2.0])


def test_tau_is_scipys_and_a_collapsed_pair_counts_as_zero():
    random = np.random.default_rng(0)
    embeddings = [random.normal(size=(n, 6)).cumsum(0) for n in (30, 45, 400)] + [np.zeros((9, 6))]
    taus = [
        kendalltau(np.arange(len(a)), cdist(a, b).argmin(1)).statistic
        for a, b in itertools.permutations(embeddings, 2)
    ]
    assert kendalls_tau(embeddings) == pytest.approx(np.nan_to_num(taus).mean())


def test_phase_measures():
    random = np.random.default_rng(0)
    phases = [np.repeat([0, 1, 2], random.integers(5, 15, 3)) for _ in range(6)]
    frames = [np.c_[np.linspace(0, 1, len(p)), p] + random.normal(0, 0.3, (len(p), 2)) for p in phases]
    times = [np.stack([(np.arange(len(p)) - (p < k).sum()) / len(p) for k in (1, 2)], 1) for p in phases]
    arguments, join = (frames[:4], phases[:4], frames[4:], phases[4:]), np.concatenate
    assert phase_classification(*arguments) == SVC().fit(join(frames[:4]), join(phases[:4])).score(
        join(frames[4:]), join(phases[4:])
    )
    train, test = (np.c_[join(part), np.ones(len(join(part)))] for part in (frames[:4], frames[4:]))
    expected = r2_score(join(times[4:]), test @ np.linalg.lstsq(train, join(times[:4]))[0])
    assert phase_progression(*arguments) == pytest.approx(expected)


def test_dtw_runs_where_no_cache_can_be_written():
    code = (
        "from numba.core.caching import CacheImpl; CacheImpl._locator_classes = []\n"
        "from coalign.temporal import dtw; print(dtw([0.0, 1.0], [0.0, 0.0, 1.0]).path.tolist())"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[[0, 0], [0, 1], [1, 2]]"
