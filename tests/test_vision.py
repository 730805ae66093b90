"""Images and video, on a tiny backbone with random weights. Nothing is downloaded."""

import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

from coalign.io.images import square_pixels
from coalign.io.video import Video
from coalign.sync import Synchronizer
from coalign.vision import backbone, finetuning

COLOURS = {"red": (200, 30, 30), "007": (30, 30, 200)}
FINETUNE = "adapt source target --backbone tiny --finetune --adversarial --steps 30 --batch-size 4 --device cpu"


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("COALIGN_CACHE", str(tmp_path / "cache"))
    config = transformers.Dinov2Config(
        hidden_size=24, num_hidden_layers=1, num_attention_heads=2, image_size=28, patch_size=7
    )
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "tiny")
    random = np.random.default_rng(0)
    for domain, brightness in (("source", 0), ("target", 25)):
        for name, colour in COLOURS.items():
            (folder := tmp_path / domain / name).mkdir(parents=True)
            for index in range(12):
                pixels = np.clip(random.normal(colour, 30, (31, 45, 3)) + brightness, 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{index}.{'JPG' if index % 2 else 'png'}")
            for stray in (".DS_Store", "Thumbs.db", "._0.png"):
                (folder / stray).write_bytes(b"stray")


def test_adapt_predict_and_shift_share_a_cache(coalign, monkeypatch):
    assert "Accuracy: 100.0% on the 24" in coalign("adapt source target --backbone tiny --steps 45 --out out")
    assert list(pd.read_csv("out/predictions.csv").columns) == ["file", "prediction", "confidence"]
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 12
    monkeypatch.delattr(backbone.Checkpoint, "load")
    Path("tiny").rename("moved")
    coalign("predict out target --backbone moved --out again.csv")
    assert Path("again.csv").read_bytes() == Path("out/predictions.csv").read_bytes()
    assert json.loads(coalign("shift source target --backbone moved --json"))["shifted"]


def test_a_corrupt_image_or_a_bad_backbone_is_named_before_any_work(coalign, monkeypatch):
    monkeypatch.delattr(backbone.Checkpoint, "load")
    Path("target/red/9.JPG").write_bytes(Path("target/red/9.JPG").read_bytes()[:-400])
    assert "9.JPG: it is damaged" in coalign("adapt source target --backbone tiny --out out", fails=True)
    Path("tiny/model.safetensors").rename("tiny/pytorch_model.bin")
    assert "Pickled ones are not read" in coalign("adapt source target --backbone tiny --out out", fails=True)
    assert "could not be downloaded" in coalign("adapt source target --backbone not/a/name --out out", fails=True)


@pytest.mark.parametrize("side", [9000, 15000])
def test_a_huge_image_is_refused_by_its_header(side, tmp_path):
    (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(ValueError, match="past the limit of 80 megapixels"):
        square_pixels(tmp_path / "huge.pgm", 32)


def test_a_missing_extra_says_what_to_install(tmp_path):
    program = "import sys; sys.modules['av'] = None; import coalign.__main__"
    for name in "ab":
        (tmp_path / f"{name}.mp4").write_text(name)
    arguments = [sys.executable, "-c", program, "sync", "a.mp4", "b.mp4", "--out", "out"]
    error = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True).stderr
    assert error.count("\n") == 1 and 'pip install "coalign[vision]"' in error


def test_ordinary_images_give_the_same_pixels(tmp_path):
    grey = np.tile(np.linspace(0, 255, 48).astype(np.uint8), (32, 1))
    exif, clear = Image.Exif(), np.dstack([np.zeros_like(grey)] * 3 + [255 - grey])
    exif[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.jpg", exif=exif)
    Image.fromarray(grey).convert("CMYK").save(tmp_path / "cmyk.jpg")
    Image.fromarray(clear).save(tmp_path / "alpha.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16.png")
    Image.fromarray(grey.astype(np.uint16) * 16).save(tmp_path / "12.tif")
    for path in tmp_path.glob("*.*"):
        assert np.abs(square_pixels(path, 16).astype(int) - square_pixels(tmp_path / "grey.png", 16)).max() < 6, (
            path
        )


def test_a_killed_fine_tuning_resumes_to_the_same_model(coalign, monkeypatch):
    assert "Accuracy: 100.0%" in coalign(f"{FINETUNE} --out whole")
    save = finetuning.Finetuning._save

    def save_then_die(training, history):
        save(training, history)
        if len(history.steps) == 7:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(finetuning, "CHECKPOINT_SECONDS", 0)
        patch.setattr(finetuning.Finetuning, "_save", save_then_die)
        coalign(f"{FINETUNE} --out resumed", fails=True)
    assert "Resuming" in coalign(f"{FINETUNE} --out resumed")
    assert Path("resumed/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert not list(Path().glob("*.checkpoint"))
    tuned, original = (safetensors.torch.load_file(f"{folder}/model.safetensors") for folder in ("whole", "tiny"))
    assert not torch.equal(tuned["backbone.model.layernorm.weight"], original["layernorm.weight"])
    Path("tiny").rename("gone")
    coalign("predict whole target --out again.csv")
    assert Path("again.csv").read_bytes() == Path("whole/predictions.csv").read_bytes()


def test_a_steep_backbone_moves_no_further_in_a_step_than_a_gentle_one(coalign):
    original = safetensors.torch.load_file("tiny/model.safetensors")
    original["embeddings.cls_token"] *= 1e-3  # layer norm then magnifies its gradient
    original["embeddings.position_embeddings"] *= 1e-3
    safetensors.torch.save_file(original, "tiny/model.safetensors")
    coalign("adapt source target --backbone tiny --finetune --steps 1 --batch-size 4 --device cpu --out out")
    tuned = safetensors.torch.load_file("out/model.safetensors")
    moved = [tuned[f"backbone.model.{name}"] - own for name, own in original.items() if "embeddings" in name]
    assert 0 < torch.nn.utils.get_total_norm(moved) < 3e-4 * 1.9 * 1.01  # the rate, Nesterov's factor, the decay


def test_fine_tuning_on_two_processes(tmp_path, free_port):
    launcher = f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={free_port}"
    arguments = [sys.executable, *f"{launcher} -m coalign {FINETUNE} --out out".split()]
    subprocess.run(arguments, cwd=tmp_path, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    figures = json.loads((tmp_path / "out/report.json").read_text())
    assert figures["processes"] == 2 and figures["score"]["accuracy"] == 1


def scene(phase):
    """A bright bar crossing a picture of odd size."""
    columns = np.exp(-(((np.linspace(0, 1, 65) - phase) / 0.15) ** 2))
    return np.uint8(255 * columns[None, :, None] * np.linspace(1, 0.5, 49)[:, None, None] * [1, phase, 1 - phase])


def film(path, times, phases, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "10"})
        stream.height, stream.width, stream.pix_fmt = *np.rot90(scene(0), rotation // 90).shape[:2], "yuv444p"
        stream.codec_context.time_base = Fraction(1, 3000)
        stream.set_display_rotation(rotation)
        for time, phase in zip(times, phases, strict=True):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(np.rot90(scene(phase), -rotation // 90)), "rgb24"
            )
            frame.pts, frame.time_base = round(3000 * time), Fraction(1, 3000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("name", ["a.mp4", "a.MKV"])
def test_frames_come_upright_at_their_own_times_in_any_order(name, tmp_path):
    times = np.cumsum(np.resize([0.1, 0.02, 0.04], 30))
    film(tmp_path / name, times, np.linspace(0, 1, 30), rotation=90)
    video, wanted = Video(tmp_path / name), [3, 3, 4, 29, 0, 17]
    np.testing.assert_allclose(video.times[:-1], times - times[0], atol=1e-3)
    assert video.aspect == pytest.approx(65 / 49)
    for index, picture in zip(wanted, video.frames(65, 49, wanted), strict=True):
        assert np.abs(picture - scene(index / 29).astype(int)).mean() < 2


def test_sync_on_videos(coalign, monkeypatch):
    monkeypatch.setitem(Synchronizer.__init__.__kwdefaults__, "steps", 150)
    film("a.mp4", np.arange(60) / 30, np.linspace(0, 1, 60))
    film("b.mp4", np.arange(45) / 15, np.linspace(0, 1, 45) ** 2, rotation=90)
    Path("labels.csv").write_text("recording,start,end,label\na.mp4,0.5,1.0,early\n")
    coalign("sync a.mp4 b.mp4 --labels labels.csv --reference a --backbone tiny --out out")
    predicted = pd.read_csv("out/labels.csv").iloc[1]
    np.testing.assert_allclose([predicted["start"], predicted["end"]], 3 * np.sqrt([0.25, 0.5]), atol=0.15)
    with av.open("out/synchronized.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.format.name, stream.frames) == ("h264", "yuv420p", 60)
        left, right = np.split(list(container.decode(stream))[30].to_ndarray(format="rgb24").astype(int), 2, 1)
    assert np.abs(left - right).mean() < 10 < left.mean()
    Path("b.mp4").write_bytes(Path("b.mp4").read_bytes()[:3000])
    assert "b.mp4: it is damaged" in coalign("sync a.mp4 b.mp4 --backbone tiny --out other", fails=True)
