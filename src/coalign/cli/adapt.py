from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from coalign.cli.options import Device, Ids, OutFolder, Overwrite, Seed, check_exist
from coalign.cli.terminal import Terminal
from coalign.jobs.monitor import ADAPT_FILES
from coalign.storage import ResultFolder


def adapt(
    source: Annotated[Path, Argument(help="The labelled table.")],
    target: Annotated[Path, Argument(help="The table to predict.")],
    label: Annotated[str, Option(metavar="COLUMN", help="The source's labels. In the target they only score.")],
    out: OutFolder,
    ids: Ids = None,
    method: Annotated[
        Literal["auto", "jan", "jan-adversarial", "source-only"], Option(help="Ours, or a published recipe.")
    ] = "auto",
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train on labelled data and predict data that differs from it."""
    check_exist(source, target)
    folder = ResultFolder(out, ADAPT_FILES, overwrite, [source, target])
    from coalign.jobs.adapt import run

    run(source, target, label, ids or [], folder, method, device, seed, Terminal())
