import numpy as np
import pytest
import torch
from activities import perform

from coalign.sync import Synchronizer
from coalign.temporal import kendalls_tau

STEPS = [0, 1, 2, 3]


def fit(recordings):
    return Synchronizer(steps=200, random_state=0).fit(recordings)


def worst_transfer(takes):
    recordings, labels = zip(*takes, strict=True)
    predicted = fit(recordings).transfer_labels(recordings[:1], labels[:1], recordings[1:])
    return min((ours == truth).mean() for ours, truth in zip(predicted, labels[1:], strict=True))


@pytest.fixture(scope="module")
def poses():
    takes = [perform(STEPS, seed, channels=10) for seed in range(6)]
    recordings = [values.reshape(-1, 5, 2) * (20 + index) + 100 * index for index, (values, _) in enumerate(takes)]
    recordings[1][10:16, 2] = recordings[2][:, 4] = np.nan
    return fit(recordings), recordings, [steps for _, steps in takes]


def test_labels_of_any_kind_are_carried(poses):
    model, recordings, steps = poses
    for encode in (
        lambda s: s,
        lambda s: np.array(["a", None, "NA", 7], object)[s],
        lambda s: np.c_[s < 2, s % 3 > 0],
    ):
        predicted, confidence = model.transfer_labels(
            recordings[:2], [encode(s) for s in steps[:2]], recordings[2:], return_confidence=True
        )
        for ours, truth, sure in zip(predicted, map(encode, steps[2:]), confidence, strict=True):
            assert ours.dtype == truth.dtype and (ours == truth).mean() > 0.95
            assert sure.shape == truth.shape[:1] and 0 <= sure.min() <= sure.max() <= 1


def test_alignment_is_monotone_and_exact_on_itself(poses):
    model, (a, b, *_), _ = poses
    assert (np.diff(model.align(a, b)) >= 0).all()
    assert np.array_equal(model.align(a, a), np.arange(len(a))) and model.confidence(a, a).min() > 0.999
    stranger = perform(STEPS, 9, channels=10, activity=1)[0].reshape(-1, 5, 2)
    assert model.confidence(stranger, a).mean() < model.confidence(b, a).mean() / 1.5


def test_the_encoder_orders_frames_without_counting_them(poses):
    model, recordings, _ = poses
    assert kendalls_tau(model.transform(recordings)) > 0.9
    assert abs(kendalls_tau(model.transform(map(np.random.default_rng(0).permutation, recordings)))) < 0.1


def test_idle_frames_change_little(poses):
    model, recordings, steps = poses
    held = np.arange(-60, len(steps[3]) + 45).clip(0, len(steps[3]) - 1)
    (there,) = model.transfer_labels(recordings[:1], steps[:1], [recordings[3][held]])
    (back,) = model.transfer_labels([recordings[3][held]], [steps[3][held]], recordings[:1])
    assert (there == steps[3][held]).mean() > 0.95 and (back == steps[0]).mean() > 0.95


@pytest.mark.parametrize(
    "orders",
    [
        [STEPS, STEPS],
        [STEPS, STEPS, STEPS, STEPS, [2, 0, 3, 1], [0, 1, 3], [0, 1, 1, 1, 2, 3], [1, 2]],
        [STEPS * 2, STEPS * 5, STEPS * 3, STEPS],
        [[*STEPS, 2, 0], *np.random.default_rng(0).integers(0, 4, (4, 12)).tolist()],
    ],
    ids=["two recordings", "some out of order", "unequal repeats", "no common order"],
)
@pytest.mark.parametrize("frames", [25, 500])
def test_steps_may_repeat_be_skipped_or_change_places(orders, frames):
    assert worst_transfer([perform(order, seed, frames) for seed, order in enumerate(orders)]) > 0.9


def test_units_offsets_and_constant_channels_do_not_matter():
    takes = [perform(STEPS, seed) for seed in range(4)]
    units = np.array([1e-5, 1, 1e5, 1, 1, 0])
    assert (
        worst_transfer([((values + 5 * index) * units, steps) for index, (values, steps) in enumerate(takes)])
        > 0.9
    )


def test_seeded_and_saved(poses, tmp_path):
    model, recordings, _ = poses
    state = torch.get_rng_state()
    model.save(tmp_path / "model")
    for other in (fit(recordings), Synchronizer.load(tmp_path / "model")):
        assert np.array_equal(other.transform(recordings[:1])[0], model.transform(recordings[:1])[0])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        ([np.ones((5, 2))], "at least two recordings"),
        (np.ones((5, 2)), "put it in a list"),
        ([np.ones((5, 2)), np.ones((5, 3))], r"recordings\[1\] must have frames of shape \(2,\)"),
        ([np.ones((5, 2)), np.full((5, 2), np.nan)], "only NaN"),
        ([np.ones((5, 2, 4))] * 2, "keypoints, 2 or 3"),
    ],
)
def test_bad_recordings_are_named(recordings, message):
    with pytest.raises(ValueError, match=message):
        fit(recordings)


def test_labels_must_match_their_recordings(poses):
    model, recordings, steps = poses
    with pytest.raises(ValueError, match="labels must hold"):
        model.transfer_labels(recordings[:1], [steps[0][1:]], recordings)
