"""Bar charts of coefficients and of feature contributions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.thread_safety import reads_model
from fastlin._utils.validation import check_integer
from fastlin.plot.common import MAX_LEGEND_ENTRIES, add_legend, escape_label, get_class_color, get_or_create_axes

# The height of a new figure grows with the number of bars, within these limits.
INCHES_PER_BAR = 0.2
MIN_HEIGHT_INCHES = 4.8
MAX_HEIGHT_INCHES = 40
NEUTRAL_COLOR = "0.6"


class _CoefficientBar(NamedTuple):
    feature_name: str
    coefficient: float
    class_index: int


@reads_model
def weights(model: BaseLinearClassifier, k: int = 10, *, label: Any = None, ax: Any = None) -> Any:
    """Plot the coefficients of the top features of each class as bars.

    Parameters
    ----------
    model : fitted classifier
    k : int
        The number of features for each class, as in `top_features`.
    label : class label or None
        Plot only this class. It is required if there are more than 12 classes.
    ax : Matplotlib axes or None
    """
    top_features = model.top_features(k)
    classes = list(top_features)
    if label is not None and label not in top_features:
        raise ValueError(f"label must be one of the classes {classes!r:.200}, not {label!r}.")
    if label is None and len(classes) > MAX_LEGEND_ENTRIES:
        raise ValueError(
            f"At most {MAX_LEGEND_ENTRIES} classes can be plotted together; got {len(classes)}."
            " Select one with `label`."
        )

    bars = [
        _CoefficientBar(feature_name, coefficient, class_index)
        for class_index, class_label in enumerate(classes)
        if label is None or class_label == label
        for feature_name, coefficient in top_features[class_label]
    ]
    if len(classes) == 2:
        bars.sort(key=lambda bar: -bar.coefficient)
    ax, patches = _draw_bars(
        ax,
        names=[bar.feature_name for bar in bars],
        values=[bar.coefficient for bar in bars],
        colors=[get_class_color(bar.class_index) for bar in bars],
    )
    patch_by_class = {bar.class_index: patch for bar, patch in zip(bars, patches, strict=True)}
    legend_labels = [escape_label(classes[class_index]) for class_index in patch_by_class]
    add_legend(ax, list(patch_by_class.values()), legend_labels, title="class")
    ax.set_xlabel("weight")
    return ax


@reads_model
def contributions(model: BaseLinearClassifier, x: Any, k: int = 10, *, label: Any = None, ax: Any = None) -> Any:
    """Plot the largest feature contributions to one sample's score, the sum of the others, and the intercept.

    Parameters
    ----------
    model : fitted classifier
    x : one sample, in any form that `explain` accepts
    k : int
        The number of features that get a bar each.
    label : class label or None
        The class whose score is explained, as in `explain`.
    ax : Matplotlib axes or None
    """
    explanation = model.explain(x, label)
    k = check_integer("k", k, 1)
    names = list(explanation.feature[:k])
    values = explanation.contribution[:k].tolist()
    colors = [get_class_color(1 if value > 0 else 0) for value in values]

    other_contributions = explanation.contribution[k:]
    if len(other_contributions):
        names.append(f"({len(other_contributions):,} more)")
        values.append(float(other_contributions.sum()))
        colors.append(NEUTRAL_COLOR)
    names.append("(intercept)")
    values.append(explanation.intercept)
    colors.append(NEUTRAL_COLOR)

    ax, _ = _draw_bars(ax, names, values, colors)
    ax.set_xlabel(f"contribution to the score for {escape_label(explanation.label)}")
    ax.set_title(f"Score {explanation.score:.3g}: predicted {escape_label(explanation.prediction)}")
    return ax


def _draw_bars(ax: Any, names: Sequence[str], values: Sequence[float], colors: Sequence[str]) -> tuple[Any, Any]:
    """Draw horizontal bars from the top down, and return the axes and the bars' patches."""
    n_bars = len(names)
    if ax is None:
        ax = get_or_create_axes(None)
        ax.figure.set_figheight(min(max(MIN_HEIGHT_INCHES, INCHES_PER_BAR * n_bars + 1), MAX_HEIGHT_INCHES))
    positions = np.arange(n_bars)
    patches = ax.barh(positions, values, color=colors or None)
    ax.set_yticks(positions, [escape_label(name) for name in names])
    ax.set_ylim(n_bars - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    return ax, patches
