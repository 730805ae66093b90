"""A fine-tuned image classifier: predicting, saving and loading."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalign.domain import ImageClassifier
from coalign.io.images import square_pixels
from coalign.storage import load_model, save_model
from coalign.vision.backbone import Backbone, fast_dtype
from coalign.vision.features import Progress, pixel_batches

KIND = "fine-tuned image classifier"


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) is torch.bfloat16)


@dataclass
class TunedClassifier:
    network: ImageClassifier
    classes: np.ndarray
    history: dict[str, list[float]] = field(default_factory=dict)

    @property
    def backbone(self) -> Backbone:
        assert isinstance(self.network.backbone, Backbone)
        return self.network.backbone

    def outputs(self, paths: Sequence[Path], progress: Progress) -> tuple[np.ndarray, np.ndarray]:
        """(images, classes) probabilities and (images, 256) features."""
        device, probabilities, features = self.network.head.weight.device, [], []
        self.network.eval()
        for batch in pixel_batches((square_pixels(path, self.backbone.size) for path in paths), device):
            with torch.inference_mode(), mixed_precision(device):
                logits, hidden = self.network(batch)
            probabilities += logits.double().softmax(1).tolist()
            features.append(hidden.float().cpu().numpy())
            progress(len(probabilities) / len(paths))
        return np.array(probabilities), np.concatenate(features)

    def save(self, path: Path) -> None:
        description = {
            "backbone": self.backbone.description(),
            "classes": self.classes.tolist(),
            "history": self.history,
        }
        save_model(path, KIND, description, self.network.state_dict())

    @classmethod
    def load(cls, path: Path) -> "TunedClassifier":
        def build(saved: dict[str, Any], tensors: dict[str, Tensor]) -> TunedClassifier:
            network = ImageClassifier(Backbone.from_description(saved["backbone"]), len(saved["classes"]))
            network.load_state_dict(tensors)
            return cls(network, np.array(saved["classes"], object), saved["history"])

        return load_model(path, KIND, build)
