"""The network that embeds a frame from the signals around it."""

import torch
from torch import Tensor, nn

WIDTH = 16
_OFFSETS = (-8, -4, -2, 0, 2, 4, 8)  # in units of the tempo


def context(frames: Tensor, lengths: Tensor | int, tempo: Tensor | float) -> Tensor:
    """(..., offsets) the frames that describe each one.

    Beyond a recording's ends its first or last frame repeats, just as when the subject idles there, so the
    encoder cannot count frames from an edge.
    """
    around = frames.unsqueeze(-1) + (torch.tensor(_OFFSETS, device=frames.device) * tempo).round().long()
    return around.clamp_min(0).clamp_max(lengths - 1)


class Encoder(nn.Module):
    def __init__(self, signals: int) -> None:
        super().__init__()
        self.frame = nn.Linear(signals, 64)
        self.window = nn.Sequential(
            nn.Flatten(-2), nn.GELU(), nn.Linear(64 * len(_OFFSETS), 192), nn.GELU(), nn.Linear(192, WIDTH)
        )

    def forward(self, windows: Tensor) -> Tensor:
        """(..., offsets, signals) to (..., WIDTH) of unit length."""
        return nn.functional.normalize(self.window(self.frame(windows)), dim=-1)

    @torch.no_grad()
    def embed(self, signals: Tensor, tempo: float, frames: Tensor | None = None) -> Tensor:
        """(frames, WIDTH) for a recording's (all frames, signals)."""
        frames = torch.arange(len(signals)) if frames is None else frames
        device = self.frame.weight.device
        parts = [self(signals[context(part, len(signals), tempo)].to(device)).cpu() for part in frames.split(2048)]
        return torch.cat(parts)
