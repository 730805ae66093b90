import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coalign.cli.options import Backbone, Ids, Seed, check_exist
from coalign.cli.terminal import Terminal
from coalign.jobs.monitor import listing


def shift(
    first: Annotated[Path, Argument(metavar="A", help="A table, or a folder of images.")],
    second: Annotated[Path, Argument(metavar="B", help="Another of the same kind.")],
    label: Annotated[str | None, Option(metavar="COLUMN", help="A column of labels, to leave out.")] = None,
    ids: Ids = None,
    backbone: Backbone = None,
    seed: Seed = 0,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Test whether two data sets differ, how much, and where."""
    check_exist(first, second)
    from coalign.jobs.shift import run

    figures, say = run((first, second), label, ids or [], backbone, seed, Terminal()), Terminal().say
    if as_json:
        print(json.dumps(figures, indent=1))
        return
    say(figures["verdict"])
    if figures["columns"]:
        say("Columns that moved most (distance from 0 to 1; mean in A, then in B):")
    for column in figures["columns"][:10]:
        means = " -> ".join("empty" if mean is None else f"{mean:.4g}" for mean in column["means"])
        say(f"  {column['distance']:.2f}  {column['name']}: {means}")
    say(f"Compared ({len(figures['features'])}): {listing(figures['features'])}")
    say(f"Left out: {listing(f'{name} ({why})' for name, why in figures['left_out'].items()) or 'nothing'}")
