import importlib.util
import os
import shlex
import signal
import socket
import sys

import pytest
import torch

from coalign.ops import arithmetic, dense_cycles, discrepancy, kernel_tiles

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are first imported

if importlib.util.find_spec("hypothesis"):  # `make gpu` runs without it
    from hypothesis import settings

    settings.register_profile("quick", derandomize=True, max_examples=20, deadline=None, database=None)
    settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles so small that inputs which the oracle can handle cross their edges."""
    monkeypatch.setattr(kernel_tiles, "CPU_TILE", 16)
    monkeypatch.setattr(discrepancy, "_LINEAR_CPU_BLOCK", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(dense_cycles, "CPU_BLOCK", 128)
    monkeypatch.setattr(dense_cycles, "MIN_ROWS", 8)
    monkeypatch.setattr(arithmetic, "_FUSED_SOFTMAX_ELEMENTS", 0)


@pytest.fixture
def coalign(monkeypatch, capsys, tmp_path):
    """Runs a command line in this process and in `tmp_path`. Returns its output, or its error if it `fails`."""
    from coalign.cli.app import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["coalign", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert bool(stopped.value.code) == fails, (stopped.value.code, printed)
        assert "\n" not in str(stopped.value.code)
        return stopped.value.code if fails else printed.out

    return run
