"""The published network: a backbone, a bottleneck and a head."""

from typing import Any

from torch import Tensor, nn


class ImageClassifier(nn.Module):
    """Maps a batch of N images to (N, num_classes) logits and (N, bottleneck_dim) features, in both modes.

    `backbone` is any module with an `out_features` attribute, to which its output is reshaped.
    """

    def __init__(self, backbone: nn.Module, num_classes: int, bottleneck_dim: int = 256) -> None:
        super().__init__()
        width: Any = getattr(backbone, "out_features", None)
        if width is None:
            raise ValueError(f"backbone must have an out_features attribute, got a {type(backbone).__name__}")
        self.backbone = backbone
        self.num_classes = num_classes
        self.bottleneck = nn.Sequential(
            nn.Linear(width, bottleneck_dim), nn.BatchNorm1d(bottleneck_dim), nn.ReLU(), nn.Dropout(0.5)
        )
        self.head = nn.Linear(bottleneck_dim, num_classes)
        self._backbone_dim: int = width

    @property
    def features_dim(self) -> int:
        """The width of the features: `bottleneck_dim`."""
        return self.head.in_features

    def _pool(self, activations: Tensor) -> Tensor:
        rows = activations.flatten(1)
        if rows.shape[1] != self._backbone_dim:
            raise ValueError(
                f"backbone must give out_features={self._backbone_dim} values an image, "
                f"got shape {tuple(activations.shape)}"
            )
        return rows

    def forward(self, x: Tensor) -> Any:
        features = self.bottleneck(self._pool(self.backbone(x)))
        return self.head(features), features

    def get_parameters(self) -> list[dict[str, Any]]:
        """Optimiser groups for the backbone, bottleneck and head, with `lr_mult` 0.1, 1 and 1."""
        return [
            {"params": self.backbone.parameters(), "lr_mult": 0.1},
            {"params": self.bottleneck.parameters(), "lr_mult": 1.0},
            {"params": self.head.parameters(), "lr_mult": 1.0},
        ]
