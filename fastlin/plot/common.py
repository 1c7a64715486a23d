"""Helpers for the axes, colours, text and legends of all plots."""

from collections.abc import Sequence
from typing import Any

from fastlin._utils.imports import import_optional
from fastlin.exceptions import escape_control_characters

MAX_LABEL_LENGTH = 40
MAX_LEGEND_ENTRIES = 12
N_COLORS = 10  # the length of Matplotlib's default colour cycle


def get_or_create_axes(ax: Any, *, is_3d: bool = False) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        figure = import_optional("matplotlib.pyplot", "plot").figure(layout="constrained")
        return figure.add_subplot(projection="3d" if is_3d else None)
    if is_3d and ax.name != "3d":
        raise ValueError("To plot three features, `ax` must be created with projection='3d'.")
    return ax


def get_class_color(class_index: int) -> str:
    """Return the colour of a class in Matplotlib's colour cycle."""
    return f"C{class_index % N_COLORS}"


def escape_label(label: object) -> str:
    """Truncate a feature name or class label, and escape it so that Matplotlib does not parse it as mathtext."""
    text = escape_control_characters(str(label))
    if len(text) > MAX_LABEL_LENGTH:
        text = text[: MAX_LABEL_LENGTH - 1] + "…"
    return text.replace("$", r"\$")


def add_legend(ax: Any, handles: Sequence[Any], labels: Sequence[str], **legend_options: Any) -> None:
    """Add a legend to `ax`, unless it would be empty or have more than `MAX_LEGEND_ENTRIES` entries."""
    if not 0 < len(handles) <= MAX_LEGEND_ENTRIES:
        return
    # Matplotlib omits a label that starts with an underscore, so the legend is created with placeholders.
    legend = ax.legend(handles, ["placeholder"] * len(handles), fontsize="small", **legend_options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
