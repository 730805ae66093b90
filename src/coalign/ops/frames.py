"""Embeddings made ready for soft nearest neighbours, and the way back for their gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from coalign.ops.arithmetic import squared_norms

# The logit of padding. It is finite, so that zero times it is zero, and a power of two, so that scaling it
# is exact.
PADDING_LOGIT = -(2.0**100)
_SMALLEST_NORM = 1e-12  # as in torch.nn.functional.normalize


class Similarity(NamedTuple):
    kind: str  # "l2" or "cosine"
    temperature: float
    normalize: bool


SIMILARITY_SCHEMA = "str kind, float temperature, bool normalize"


class Frames:
    """The logit of query q on frame k of sequence b is scale · q·vectors[b, k] + bias[b, 0, k].

    For "l2" this leaves out −‖q‖², which no softmax sees.
    """

    def __init__(
        self,
        embeddings: Tensor,
        valid: Tensor | None,
        similarity: Similarity,
        anchors: tuple[Tensor, Tensor] | None = None,
        *,
        scratch: bool = False,
    ) -> None:
        """`embeddings` (B, T, D) may be overwritten if `scratch`.

        "l2" frames are centred: on the mean of the `anchors` (sequences, frames) if given, else of all.
        """
        self.centred = similarity.kind == "l2"
        self.scale = (2 if self.centred else 1) / (embeddings.shape[2] * similarity.temperature)
        padding = None if valid is None else ~valid  # (B, T)
        vectors = embeddings
        # Tame padding is harmless, since its weights are exact zeros, and clearing it is slow on a CPU.
        if padding is not None and not (vectors.is_cpu and _is_tame(vectors)):
            vectors, scratch = torch.where(padding.unsqueeze(2), 0.0, vectors), True
        self._lengths = self._directions = None
        if similarity.normalize:
            self._lengths = squared_norms(vectors).sqrt_().clamp_min_(_SMALLEST_NORM).unsqueeze(2)
            vectors = self._directions = torch.div(vectors, self._lengths, out=vectors if scratch else None)
            scratch = False
        if anchors is not None:
            self.anchored = vectors[anchors]  # (C, D)
        if self.centred:
            if anchors is None:
                centre = _mean_frame(vectors, valid)
            else:
                self.anchored.sub_(centre := self.anchored.mean(0))
            vectors = torch.sub(vectors, centre, out=vectors if scratch else None)
            bias = squared_norms(vectors).mul_(-self.scale / 2)
        else:
            bias = vectors.new_zeros(vectors.shape[:2])
        self.vectors = vectors  # (B, T, D)
        self.bias = (bias if padding is None else bias.masked_fill_(padding, PADDING_LOGIT)).unsqueeze(1)

    def add_bias_gradient_(self, gradient: Tensor, at_bias: Tensor) -> Tensor:
        """Add to the gradient at `vectors` what reaches them through the (B, T) gradient at `bias`."""
        if self.centred:
            gradient.addcmul_(self.vectors, at_bias.unsqueeze(2), value=-self.scale)
        return gradient

    def embedding_gradient(self, gradient: Tensor) -> Tensor:
        """From the whole gradient at `vectors`, which is overwritten."""
        if self._directions is None or self._lengths is None:
            return gradient
        along = (gradient * self._directions).sum(2, keepdim=True)
        return gradient.addcmul_(self._directions, along, value=-1).div_(self._lengths)


def _is_tame(vectors: Tensor) -> bool:
    """No NaN, and nothing so large that its products could overflow."""
    flat = (vectors.mT if vectors.stride(1) == 1 else vectors).reshape(-1)
    return torch.dot(flat, flat).item() < 1e20


def _mean_frame(vectors: Tensor, valid: Tensor | None) -> Tensor:
    if valid is None:
        return vectors.mean((0, 1))
    return (vectors * valid.unsqueeze(2)).sum((0, 1)).div_(valid.sum().clamp_min_(1))
