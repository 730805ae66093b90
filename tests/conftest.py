import hypothesis
import pytest
import torch

from coalign.ops import arithmetic, dense_cycles, kernel_tiles

hypothesis.settings.register_profile("quick", derandomize=True, max_examples=20, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles so small that inputs which the oracle can handle cross their edges."""
    monkeypatch.setattr(kernel_tiles, "CPU_TILE", 16)
    monkeypatch.setattr(dense_cycles, "CPU_BLOCK", 128)
    monkeypatch.setattr(dense_cycles, "MIN_ROWS", 8)
    monkeypatch.setattr(arithmetic, "_FUSED_SOFTMAX_ELEMENTS", 0)
