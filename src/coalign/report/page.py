"""Rendering a template, and embedding pictures in it."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

SOURCE_COLOUR, TARGET_COLOUR = "#0072b2", "#d55e00"


def colour(index: int) -> str:
    """A palette for labels: ten strong colours, then their paler twins."""
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab20"]((2 * index + index // 10) % 20))


def figure(columns: int, rows: int = 1, height: float = 3.4, **options: Any) -> tuple[Figure, Any]:
    drawing = Figure(figsize=(9, height), layout="constrained")
    panels = drawing.subplots(rows, columns, squeeze=False, **options)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return drawing, panels


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def embedded(drawing: Figure) -> str:
    buffer = io.BytesIO()
    drawing.savefig(buffer, format="png", dpi=130)
    return data_uri(buffer.getvalue(), "png")


def render(template: str, path: Path, **values: Any) -> None:
    loader = jinja2.PackageLoader("coalign.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["percent"] = lambda share, digits=0: f"{share:.{digits}%}"
    environment.globals["colour"] = colour
    path.write_text(environment.get_template(template).render(**values), encoding="utf-8")
