"""Test whether two tables differ."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coalign.adapt.columns import Columns
from coalign.jobs.comparison import compare
from coalign.jobs.datasets import read_comparable


def run(first: Path, second: Path, label: str | None, ids: Sequence[str], seed: int) -> dict[str, Any]:
    ours, theirs = read_comparable(first, second, label, ids)
    columns = Columns.of([ours.features, theirs.features])
    figures, _ = compare(
        columns.encode(ours.features), columns.encode(theirs.features), columns.encoded_names, seed
    )
    rows = [len(ours.features), len(theirs.features)]
    return figures | {"rows": rows, "features": columns.names, "left_out": theirs.left_out | ours.left_out}
