"""A saved model is one safetensors file whose header holds a JSON description. Opening it runs no code."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from coalign.storage.atomic import atomic_file

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
Model = TypeVar("Model")


def save_model(
    path: str | os.PathLike[str], kind: str, description: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    from safetensors.torch import save

    header = json.dumps({"format": FORMAT_VERSION, "kind": kind, **description})
    data = save(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, {"coalign": header}
    )
    with atomic_file(path) as temporary:
        temporary.write_bytes(data)


def load_model(
    path: str | os.PathLike[str], kind: str, build: Callable[[dict[str, Any], dict[str, Tensor]], Model]
) -> Model:
    """`build(description, tensors)` of the file. Whatever is wrong with it raises one ValueError."""
    from safetensors import SafetensorError, safe_open

    if not os.path.isfile(path):
        raise FileNotFoundError(f"{path}: no such model file")
    damaged = f"{path} is not a whole coalign model"
    try:
        with safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["coalign"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        newer, found = description["format"] > FORMAT_VERSION, description["kind"]
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{damaged}: it is cut short, or another kind of file") from error
    if newer:
        raise ValueError(
            f"{path} has model format {description['format']}, but this coalign reads up to {FORMAT_VERSION}. "
            "Upgrade coalign."
        )
    if found != kind:
        raise ValueError(f"{path} holds a {found}, but a {kind} is needed here")
    try:
        return build(description, tensors)
    except (LookupError, TypeError, RuntimeError) as error:
        raise ValueError(f"{damaged}: its parts do not fit together") from error
