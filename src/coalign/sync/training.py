"""Training the encoder: cycle consistency first, then also the phases that a shared template gives.

A step sees a fixed number of frames, so its cost does not depend on the recordings' length.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from coalign.sync import template
from coalign.sync.encoder import WIDTH, Encoder, context
from coalign.sync.matching import describe
from coalign.sync.signals import motion
from coalign.temporal import TCCLoss

_RECORDINGS, _FRAMES = 8, 20  # in a step
_TEMPLATE_FRAMES, _TEMPLATE_RECORDINGS = 200, 256
_LONGEST_ORDERED = 1000  # in tempos. A longer take is taken to repeat its bouts, and gets no template


@dataclass(frozen=True)
class Recipe:
    """One recipe serves all data; the ablation benchmark sets parts to zero."""

    cycles: float = 2.0
    phases: float = 5.0
    noise: float = 0.3
    dropout: float = 0.2
    template_at: tuple[float, ...] = (0.25, 0.45, 0.65)  # shares of the training


def _activity(signals: np.ndarray, tempo: float) -> np.ndarray:
    """(frames,) rising to 1, evenly while the subject moves and slowly while it idles."""
    speeds = motion(signals, tempo)
    weights = (2 * speeds / np.average(speeds, weights=speeds)).clip(0.05, 1)
    return weights.cumsum() / weights.sum()


class Training:
    def __init__(
        self, recordings: Sequence[np.ndarray], tempo: float, recipe: Recipe, device: torch.device
    ) -> None:
        self.recordings, self.tempo, self.recipe, self.device = recordings, tempo, recipe, device
        self.signals = torch.from_numpy(np.concatenate(recordings))
        self.lengths = torch.tensor([len(each) for each in recordings])
        self.starts = self.lengths.cumsum(0) - self.lengths
        # Recording r covers r to r + 1. Sampling along this keeps idle frames from crowding out the activity.
        activities = [index + _activity(each, tempo) for index, each in enumerate(recordings)]
        self.activity = torch.from_numpy(np.concatenate(activities))
        self.phases: Tensor | None = None  # for every frame, NaN where there is none
        self.encoder = Encoder(self.signals.shape[1]).to(device)
        self.tcc = TCCLoss("classification", num_cycles=None, temperature=0.06 / WIDTH)
        self.noise = torch.randn(4096, self.signals.shape[1]) * recipe.noise  # drawn once, for speed

    def run(self, steps: int, progress: Callable[[float], object] | None) -> Encoder:
        optimizer = torch.optim.AdamW(self.encoder.parameters(), weight_decay=0.05, fused=True)
        template_steps = {int(share * steps) for share in self.recipe.template_at}
        for step in range(steps):
            if step in template_steps and self.recipe.phases:
                self._update_phases()
            optimizer.param_groups[0]["lr"] = 2e-3 * min(1, 3 * (1 - step / steps))
            optimizer.zero_grad()
            self._loss().backward()
            optimizer.step()
            if progress is not None:
                progress((step + 1) / steps)
        return self.encoder

    def _loss(self) -> Tensor:
        # With few recordings, each comes several times, differently sampled and disturbed.
        picked = torch.randperm(len(self.lengths)).repeat(_RECORDINGS)[:_RECORDINGS, None]
        lengths, starts = self.lengths[picked], self.starts[picked]
        shares = (torch.arange(_FRAMES) + torch.rand(_RECORDINGS, _FRAMES)) / _FRAMES
        frames = (torch.searchsorted(self.activity, picked + shares.double()) - starts).clamp(min=0)
        frames = torch.minimum(frames, lengths - 1)
        speeds = (0.25 * torch.randn(_RECORDINGS, 1, 1)).exp()
        around = context(frames, lengths.unsqueeze(2), self.tempo * speeds) + starts.unsqueeze(2)
        windows = self.signals.index_select(0, around.flatten()).view(*around.shape, -1)
        dropout = self.recipe.dropout * min(1, windows.shape[3] / 32)  # a few signals cannot spare one
        windows *= torch.rand(_RECORDINGS, 1, 1, windows.shape[3]) >= dropout
        offset = int(torch.randint(len(self.noise) - around.numel(), ()))
        windows += self.noise[offset : offset + around.numel()].view(windows.shape)

        embeddings = self.encoder(windows.to(self.device))
        loss = self.recipe.cycles * self.tcc(embeddings.mT)
        if self.phases is not None:
            phases = self.phases[frames + starts].unsqueeze(2).to(self.device)
            bumps = (
                (phases.nan_to_num() - torch.linspace(0, 1, WIDTH, device=self.device))
                .square()
                .div(-2 * 0.08**2)
                .exp()
            )
            misfit = (embeddings - torch.nn.functional.normalize(bumps, dim=2)).square() * ~phases.isnan()
            loss = loss + self.recipe.phases * misfit.sum(2).mean()
        return loss

    def _update_phases(self) -> None:
        usual = int(self.lengths.median())
        if usual > _LONGEST_ORDERED * self.tempo:
            return
        stride = -(-usual // _TEMPLATE_FRAMES)
        chosen = torch.randperm(len(self.lengths))[:_TEMPLATE_RECORDINGS].tolist()
        chosen = [index for index in chosen if stride < self.lengths[index] <= 5 * usual]
        frames, described = [np.arange(0, int(self.lengths[index]), stride) for index in chosen], []
        for index, kept in zip(chosen, frames, strict=True):
            signals = self.recordings[index]
            embedding = self.encoder.embed(torch.from_numpy(signals), self.tempo, torch.from_numpy(kept))
            described.append(describe(signals, embedding.numpy(), self.tempo, kept))
        self.phases = torch.full((len(self.signals),), torch.nan)
        for index, kept, phases in zip(
            chosen, frames, template.phases(described, self.tempo / stride), strict=True
        ):
            if phases is not None:
                start, length = int(self.starts[index]), int(self.lengths[index])
                self.phases[start : start + length] = torch.from_numpy(np.interp(np.arange(length), kept, phases))
