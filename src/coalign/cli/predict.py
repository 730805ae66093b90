from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coalign.cli.options import Backbone, Ids, Overwrite, check_exist
from coalign.cli.terminal import Terminal
from coalign.jobs.monitor import model_file
from coalign.storage import check_output_file


def predict(
    model: Annotated[Path, Argument(help="A model from adapt, or the folder that holds it.")],
    data: Annotated[Path, Argument(help="A table, or a folder of images, of the target domain.")],
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file for the predictions.")],
    ids: Ids = None,
    backbone: Backbone = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict more data with a saved classifier."""
    model = model_file(model)
    check_exist(model, data)
    check_output_file(out, overwrite, [model, data])
    from coalign.jobs.predict import run

    run(model, data, out, ids or [], backbone, Terminal())
