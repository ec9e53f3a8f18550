"""What the pictures share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kstat._utils.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RED, BLUE, GREY = "#b2182b", "#2166ac", "#b0b0b0"


def axes(ax: "Axes | None", height: float = 3.6) -> "Axes":
    if ax is not None:
        return ax
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]


def check_kind(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def legend_below(ax: "Axes", handles: Sequence[Any] | None = None) -> None:
    """Under the axis label, where it covers no data."""
    transforms = require("matplotlib.transforms", "plot")
    below = transforms.offset_copy(ax.transAxes, ax.get_figure(), y=-32, units="points")
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    ax.legend(handles=handles, ncols=4, frameon=False, **place)
