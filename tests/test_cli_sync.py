import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from activities import perform

from coalign.sync import Synchronizer

SYNC = "sync takes --labels labels.csv --out out"
NAMES = ["reach", "</script>", "NA", "=pull"]
TAKES = {f"take{seed}": perform([0, 1, 2, 3], seed, channels=10) for seed in range(5)}


def labels_of(name, fps=1):
    steps = TAKES[name][1]
    first = [int((steps < step).sum()) for step in range(5)]
    rows = [(name, first[step], first[step + 1], NAMES[step]) for step in (0, 1, 3)]  # step 2 is a gap
    rows += [(name, first[1], first[3], "NA"), (name, first[2], np.nan, "touch")]
    table = pd.DataFrame(rows, columns=["recording", "start", "end", "label"])
    return table.assign(start=table["start"] / fps, end=table["end"] / fps)


@pytest.fixture(autouse=True)
def takes(tmp_path, monkeypatch):
    monkeypatch.setitem(Synchronizer.__init__.__kwdefaults__, "steps", 120)
    (tmp_path / "takes").mkdir()
    for name, (values, _) in TAKES.items():
        np.save(tmp_path / "takes" / name, values.reshape(-1, 5, 2))
    pd.concat(map(labels_of, ["take0", "take1"])).to_csv(tmp_path / "labels.csv", index=False)


def written_labels():
    table = pd.read_csv("out/labels.csv", keep_default_na=False, na_values={"end": [""]})
    return table.assign(label=table["label"].str.lstrip("'"))


@pytest.mark.parametrize("fps", [1, 30])
def test_labels_are_carried_and_round_trip(coalign, fps):
    given = pd.concat([labels_of(name, fps) for name in ("take0", "take1")], ignore_index=True)
    given.to_csv("labels.csv", index=False)
    option = " --fps 30" * (fps > 1)
    coalign(SYNC + option)
    scores = json.loads(Path("out/report.json").read_text())["leave_one_out"]
    assert scores["coalign"] > 0.95 > scores["linear_stretch"] > 0.5
    table = written_labels()
    pd.testing.assert_frame_equal(table.query("origin == 'given'")[given.columns], given, check_dtype=False)
    for name in list(TAKES)[2:]:
        ours, truth = (
            each.sort_values("label") for each in (table.query("recording == @name"), labels_of(name, fps))
        )
        assert ours["label"].tolist() == truth["label"].tolist() and set(ours["origin"]) == {"predicted"}
        np.testing.assert_allclose(ours[["start", "end"]], truth[["start", "end"]], atol=2.01 / fps)
    shutil.copy("out/labels.csv", "labels.csv")
    coalign(SYNC + option + " --overwrite")
    pd.testing.assert_frame_equal(written_labels()[given.columns], table[given.columns])


def test_alignment_ranking_and_a_saved_model(coalign):
    np.save("takes/stranger", perform([0, 1, 2, 3], 9, channels=10, activity=1)[0].reshape(-1, 5, 2))
    coalign("sync takes --out out")
    figures, table = json.loads(Path("out/report.json").read_text()), pd.read_csv("out/alignment.csv")
    assert figures["recordings"][0]["name"] == "stranger" != figures["reference"]
    assert list(table.columns) == ["recording", "frame", "reference_frame", "confidence"]
    for name, (_, steps) in TAKES.items():
        matched = table["reference_frame"][table["recording"] == name]
        assert (TAKES[figures["reference"]][1][matched] == steps).mean() > 0.95
    coalign(f"sync takes --model out --reference {figures['reference']}.npy --out again")
    assert Path("again/alignment.csv").read_bytes() == Path("out/alignment.csv").read_bytes()
    assert "holds a synchronizer" in coalign("predict out labels.csv --out x.csv", fails=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((9, 4, 2)), "channels differ"),
        (np.full((9, 5, 2), np.nan), "missing"),
        (np.ones((0, 5, 2)), "0 frames"),
    ],
)
def test_a_bad_recording_gets_one_line(coalign, values, message):
    np.save("takes/take9", values)
    assert re.search(rf"take9\.npy: .*{message}", coalign(SYNC, fails=True))


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium")
def test_the_slider_moves_the_figures_in_a_browser(coalign, tmp_path):
    coalign(SYNC + " --reference take0")
    probe = """<script>const before = document.querySelector("canvas").toDataURL();
        slider.value = 50; slider.dispatchEvent(new Event("input"));
        document.title = "moved " + (before != document.querySelector("canvas").toDataURL());</script>"""
    Path("page.html").write_text(Path("out/report.html").read_text() + probe)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "page.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    shown = dict(re.findall(r"(take\d), frame <span>(\d+)</span>", page))
    assert "<title>moved true</title>" in page and shown["take0"] == "50"
    assert {TAKES[name][1][int(frame)] for name, frame in shown.items()} == {TAKES["take0"][1][50]}
