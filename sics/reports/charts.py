"""Charts as `data:` URLs, so that a page needs no other file. No user's text is drawn in them."""

import base64
import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, GREY, RED = "#1f5fbf", "#8c959f", "#cf222e"


def new_axes(across: str, up: str) -> Axes:
    figure = Figure(figsize=(3.2, 2.7))
    axes = figure.add_axes((0.22, 0.18, 0.74, 0.76), xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def chart_url(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
