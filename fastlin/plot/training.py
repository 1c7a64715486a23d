"""Plots of training: regularisation paths, convergence histories and step size searches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlin._estimators.selection.path import RegularizationPath
from fastlin._estimators.selection.step_size import StepSearch
from fastlin._estimators.thread_safety import reads_model
from fastlin._utils.base_estimator import check_is_fitted
from fastlin._utils.imports import import_optional
from fastlin.plot.common import add_legend, escape_label, get_or_create_axes

MAX_PATH_CURVES = 200
MAX_LABELLED_PATH_CURVES = 10
MIN_PLOTTED_GAP = 1e-16  # a logarithmic axis cannot show 0
MAX_LINEAR_AXIS_RATIO = 100  # a wider range of sample counts gets a logarithmic axis
MAX_OBJECTIVE_RATIO = 10  # a diverging objective is clipped at this multiple of its initial value


def path(
    path: RegularizationPath, feature_names: Sequence[str] | None = None, *, label: Any = None, ax: Any = None
) -> Any:
    """Plot each coefficient of a regularisation path as a function of `C`.

    Parameters
    ----------
    path : the result of `regularization_path`
    feature_names : sequence of n_features strings, or None
    label : class label or None
        The class whose coefficients are plotted. It is required for a multiclass path.
    ax : Matplotlib axes or None
    """
    classes = path.classes.tolist()
    _, n_scores, n_features = path.coefs.shape
    if n_scores > 1 and label not in classes:
        raise ValueError(f"For a multiclass path, label must be one of {classes!r:.200}, not {label!r}.")
    if feature_names is not None and len(feature_names) != n_features:
        raise ValueError(f"feature_names has {len(feature_names)} names for {n_features} features.")

    order = np.argsort(path.Cs)
    Cs = path.Cs[order]
    score_index = classes.index(label) if n_scores > 1 else 0
    coefs = path.coefs[order, score_index]
    magnitudes = np.abs(coefs).max(axis=0)
    n_curves = min(MAX_PATH_CURVES, np.count_nonzero(magnitudes))
    plotted_features = np.argsort(-magnitudes, kind="stable")[:n_curves]
    labelled_features = plotted_features[:MAX_LABELLED_PATH_CURVES]

    ax = get_or_create_axes(ax)
    for feature in plotted_features[MAX_LABELLED_PATH_CURVES:]:
        ax.plot(Cs, coefs[:, feature], color="0.8", linewidth=0.8)
    lines = [ax.plot(Cs, coefs[:, feature])[0] for feature in labelled_features]
    if feature_names is None:
        legend_labels = [f"x{feature}" for feature in labelled_features]
    else:
        legend_labels = [escape_label(name) for name in np.asarray(feature_names)[labelled_features]]
    add_legend(ax, lines, legend_labels)
    ax.set(xscale="log", xlabel="C", ylabel="weight" if n_scores == 1 else f"weight for {escape_label(label)}")
    return ax


@reads_model
def convergence(model: Any, *, ax: Any = None) -> Any:
    """Plot a model's `history_`.

    For a batch fit, this is the relative optimality gap at each convergence check. For an online model, it is the
    progressive validation loss and error rate, for which each sample is scored before the model is trained on it.
    """
    check_is_fitted(model)
    estimator = getattr(model, "estimator_", model)
    history = getattr(estimator, "history_", None)
    if not history:
        raise ValueError(
            f"{type(model).__name__} has no history_: its fit is not iterative, or it was created by `from_weights`."
        )
    ax = get_or_create_axes(ax)
    if "gap" in history[0]:
        _draw_gap_history(ax, history, estimator.tol)
    else:
        _draw_online_history(ax, history)
    ax.legend(fontsize="small")
    return ax


def step_sizes(search: StepSearch, *, ax: Any = None) -> Any:
    """Plot the objective after each epoch, for each step size in the result of `search_step_size`."""
    colormap = import_optional("matplotlib", "plot").colormaps["viridis"]
    colors = colormap(np.linspace(0, 0.9, len(search.steps)))
    ax = get_or_create_axes(ax)
    for step, objectives, has_diverged, color in zip(search.steps, search.curves, search.diverged, colors, strict=True):
        is_best = step == search.best_step
        legend_label = f"{step:.2g}"
        if is_best:
            legend_label += " (best)"
        if has_diverged:
            legend_label += " (diverged)"
        ax.plot(
            np.minimum(objectives, MAX_OBJECTIVE_RATIO * objectives[0]),
            color="C3" if is_best else color,
            linewidth=2.5 if is_best else 1,
            linestyle=":" if has_diverged else "-",
            label=legend_label,
        )

    initial_objective = search.curves[0, 0]
    min_objective = search.curves.min()
    decrease = initial_objective - min_objective
    y_limits = (min_objective - 0.05 * decrease - 1e-12, initial_objective + 0.3 * decrease)
    ax.set(xlabel="epoch", ylabel="objective", ylim=y_limits)
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend(title="step", fontsize="small")
    return ax


def _draw_gap_history(ax: Any, history: Sequence[dict[str, Any]], tol: float) -> None:
    records = [record for record in history if record["gap"] < np.inf]
    iterations = [record["iteration"] for record in records]
    gaps = [max(record["gap"], MIN_PLOTTED_GAP) for record in records]
    ax.plot(iterations, gaps, marker=".", label="gap")
    ax.axhline(tol, color="0.5", linestyle="--", label="tol")
    ax.set(yscale="log", xlabel="iteration", ylabel="relative optimality gap")
    ax.xaxis.get_major_locator().set_params(integer=True)


def _draw_online_history(ax: Any, history: Sequence[dict[str, Any]]) -> None:
    n_samples_seen = np.cumsum([record["rows"] for record in history])
    for metric in "loss", "error":
        ax.plot(n_samples_seen, [record[metric] for record in history], marker=".", label=f"mean {metric}")
    has_wide_range = n_samples_seen[-1] > MAX_LINEAR_AXIS_RATIO * n_samples_seen[0]
    ax.set(xscale="log" if has_wide_range else "linear", xlabel="samples", ylim=(0, None))
