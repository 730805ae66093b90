"""TCC in a Lightning module, on generated recordings. With several devices, cycles span the global batch.

python examples/lightning_tcc.py
"""

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from coalign.temporal import TCCLoss


class Aligner(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv1d(2, 32, 1), nn.GELU(), nn.Conv1d(32, 16, 1))
        self.tcc = TCCLoss("regression_mse", num_cycles=None, gather=True)
        self.history: list[Tensor] = []

    def training_step(self, recordings: Tensor) -> Tensor:
        loss = self.tcc(self.encoder(recordings))
        self.history.append(loss.detach())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


if __name__ == "__main__":
    lightning.seed_everything(0)
    angle = torch.rand(64, 30).cumsum(1) / 3  # one arc, travelled at varying speed
    batches = DataLoader(torch.stack((angle.cos(), angle.sin()), 1), batch_size=8, shuffle=True)
    model = Aligner()
    lightning.Trainer(max_epochs=5, precision="bf16-mixed", barebones=True).fit(model, batches)
    print(f"loss {model.history[0]:.4f} -> {model.history[-1]:.4f}")
