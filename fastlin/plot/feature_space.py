"""Scatter plots of samples, with a model's decision boundary or projected onto its discriminant directions."""

import itertools
from typing import Any

import numpy as np

from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._data.matrix_ops import to_dense
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.margins import has_hinge_loss
from fastlin._estimators.thread_safety import reads_model
from fastlin._kernels.prediction.decision import LABELS, PROBABILITIES
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.targets import encode_known_targets
from fastlin._utils.arrays import Codes, Floats
from fastlin.plot.common import N_COLORS, add_legend, escape_label, get_class_color, get_or_create_axes

GRID_SIZE = 250  # points along each axis at which the model is evaluated
MAX_POINTS_PER_CLASS = 5000
N_HISTOGRAM_BINS = 40
MARGIN_SCORES = (-1, 1)
RELATIVE_PADDING = 0.06  # the fraction of a feature's range that is added to each end of its axis
CONSTANT_FEATURE_PADDING = 0.5
AZIMUTH_OFFSET_DEGREES = 68  # from the plane's normal: the view is nearly along the plane, so both sides are visible


@reads_model
def boundary(
    model: BaseLinearClassifier,
    X: Any,
    y: Any = None,
    *,
    margins: bool = True,
    probabilities: bool = True,
    ax: Any = None,
) -> Any:
    """Plot the samples and the decision boundary of a model with two or three features.

    With two features, the boundary is a line, or a curve for a kernel model, and a multiclass model has a decision
    region for each class. With three features, it is a plane, which requires a binary linear model.

    Parameters
    ----------
    model : fitted classifier
    X : array of shape (n_samples, 2) or (n_samples, 3)
    y : array of shape (n_samples,), or None
        The labels, which determine the colours of the samples.
    margins : bool
        Draw the margins of a binary SVM.
    probabilities : bool
        Shade the background by the predicted probabilities, if the model has them.
    ax : Matplotlib axes or None
        With three features, the axes must have `projection="3d"`.
    """
    predictor = model.get_predictor()
    matrix = predictor.pipeline.transform(X)
    n_features = matrix.n_features
    if n_features not in (2, 3):
        raise ValueError(f"`boundary` requires 2 or 3 features, not {n_features}. For more, use `projection`.")
    if predictor.scheme == "multilabel":
        raise ValueError("`boundary` does not support multilabel models.")
    is_3d = n_features == 3
    if is_3d and not (predictor.scheme == "binary" and predictor.is_linear):
        raise ValueError("With three features, `boundary` supports only binary linear models.")

    points = to_dense(matrix)
    # The chi-squared kernel is not defined for negative values, so the grid must not extend to them.
    lower, upper = _compute_axis_limits(points, allow_negative=getattr(model, "kernel", None) != "chi2")
    ax = get_or_create_axes(ax, is_3d=is_3d)
    draw_margins = margins and has_hinge_loss(model)
    if is_3d:
        _draw_planes(ax, model, lower, upper, draw_margins)
    else:
        _draw_regions(ax, model, lower, upper, draw_margins, probabilities)
    _draw_samples(ax, predictor, points, None if y is None else _encode_labels(predictor, matrix, y))

    feature_names = predictor.pipeline.get_feature_names(np.arange(n_features))
    for feature, axis in enumerate("xyz"[:n_features]):
        ax.set(**{f"{axis}label": escape_label(feature_names[feature]), f"{axis}lim": (lower[feature], upper[feature])})
    return ax


@reads_model
def projection(model: Any, X: Any, y: Any, *, ax: Any = None) -> Any:
    """Plot the samples, projected onto the leading discriminant directions.

    `model` is a `FisherDiscriminant` or a `LinearDiscriminantAnalysis`, or a `KernelClassifier` of either. If it has
    one direction, the plot is a histogram for each class. Otherwise it is a scatter plot of the first two directions.
    """
    if not hasattr(model, "transform"):
        raise ValueError(
            "`projection` requires a FisherDiscriminant or a LinearDiscriminantAnalysis, with or without a kernel;"
            f" got {model!r:.80}."
        )
    predictor = model.get_predictor()
    codes = _encode_labels(predictor, predictor.pipeline.transform(X), y)
    points = np.asarray(model.transform(X))
    ax = get_or_create_axes(ax)
    if points.shape[1] > 1:
        _draw_samples(ax, predictor, points[:, :2], codes)
        ax.set(xlabel="first direction", ylabel="second direction")
    else:
        _draw_histograms(ax, predictor, points[:, 0], codes)
        ax.set(xlabel="discriminant direction", ylabel="samples")
    return ax


def _encode_labels(predictor: Predictor, matrix: DesignMatrix, y: Any) -> Codes:
    """Return the index of each label of `y` in `predictor.classes`."""
    labels = encode_known_targets(predictor, y, matrix.n_samples)
    assert isinstance(labels, Labels)
    return labels.codes


def _compute_axis_limits(points: Floats, *, allow_negative: bool) -> tuple[Floats, Floats]:
    """Return the lower and the upper corner of the padded bounding box of `points`."""
    minima = np.nanmin(points, axis=0)
    maxima = np.nanmax(points, axis=0)
    padding = np.where(maxima > minima, RELATIVE_PADDING * (maxima - minima), CONSTANT_FEATURE_PADDING)
    lower = minima - padding
    if not allow_negative:
        lower = np.where(minima < 0, lower, np.maximum(lower, 0))
    return lower, maxima + padding


def _draw_samples(ax: Any, predictor: Predictor, points: Floats, codes: Codes | None) -> None:
    """Draw a scatter plot in which large classes are subsampled, and smaller classes are on top of larger ones."""
    groups = np.zeros(len(points), int) if codes is None else codes
    counts = np.bincount(groups)
    collections = {}
    for class_index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        step = 1 + counts[class_index] // MAX_POINTS_PER_CLASS
        class_points = points[groups == class_index][::step]
        color = "0.3" if codes is None else get_class_color(class_index)
        collections[class_index] = ax.scatter(
            *class_points.T, color=color, s=14, edgecolors="white", linewidths=0.3, zorder=2
        )
    if codes is not None:
        class_indices = sorted(collections)
        handles = [collections[class_index] for class_index in class_indices]
        add_legend(ax, handles, [escape_label(predictor.classes[class_index]) for class_index in class_indices])


def _draw_histograms(ax: Any, predictor: Predictor, values: Floats, codes: Codes) -> None:
    bin_edges = np.histogram_bin_edges(values, N_HISTOGRAM_BINS)
    handles = []
    legend_labels = []
    for class_index in np.unique(codes):
        _, _, patches = ax.hist(values[codes == class_index], bin_edges, color=get_class_color(class_index), alpha=0.6)
        handles.append(patches[0])
        legend_labels.append(escape_label(predictor.classes[class_index]))
    add_legend(ax, handles, legend_labels)


def _draw_regions(
    ax: Any, model: BaseLinearClassifier, lower: Floats, upper: Floats, draw_margins: bool, draw_probabilities: bool
) -> None:
    """Evaluate the model on a grid between the corners `lower` and `upper`, and draw its regions and boundaries."""
    grid_x, grid_y = np.meshgrid(*np.linspace(lower, upper, GRID_SIZE).T)
    grid_points = np.column_stack([grid_x.ravel(), grid_y.ravel()])
    scores = model.decision_function(grid_points).reshape(len(grid_points), -1)
    predictor = model.get_predictor()
    decision = predictor.build_index_decision()
    probabilities = decision.apply(scores, PROBABILITIES) if draw_probabilities and decision.has_link else None
    y_pred = decision.apply(scores, LABELS)
    is_binary = predictor.scheme == "binary"

    extent = (lower[0], upper[0], lower[1], upper[1])
    if is_binary and probabilities is not None:
        _shade_binary_probabilities(ax, probabilities[:, 1], predictor.classes[1], extent)
    else:
        _shade_predicted_classes(ax, y_pred, probabilities, extent)

    def draw_contour(values: Floats, level: float, **style: Any) -> None:
        if values.min() < level < values.max():
            ax.contour(grid_x, grid_y, values.reshape(grid_x.shape), [level], colors="black", zorder=3, **style)

    if is_binary:
        draw_contour(scores, float(predictor.threshold), linewidths=1.5, linestyles="solid")
        if draw_margins:
            for margin_score in MARGIN_SCORES:
                draw_contour(scores, margin_score, linewidths=0.8, linestyles="dashed")
        return
    scores = predictor.calibrate_scores(scores)
    for class_index in np.unique(y_pred):
        best_other_scores = np.delete(scores, class_index, axis=1).max(axis=1)
        draw_contour(scores[:, class_index] - best_other_scores, 0, linewidths=1)


def _shade_binary_probabilities(ax: Any, probabilities: Floats, positive_label: Any, extent: tuple[float, ...]) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    colormap = LinearSegmentedColormap.from_list("", [get_class_color(0), "white", get_class_color(1)])
    pixels = probabilities.reshape(GRID_SIZE, GRID_SIZE)
    image = ax.imshow(pixels, colormap, vmin=0, vmax=1, alpha=0.4, origin="lower", extent=extent, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=f"probability of {escape_label(positive_label)}")


def _shade_predicted_classes(ax: Any, y_pred: Codes, probabilities: Floats | None, extent: tuple[float, ...]) -> None:
    """Colour each grid point by its predicted class, with an opacity that grows with the probability of that class."""
    from matplotlib.colors import to_rgba_array

    palette = to_rgba_array([get_class_color(class_index) for class_index in range(N_COLORS)])
    pixels = palette[y_pred % N_COLORS]
    pixels[:, 3] = 0.15 if probabilities is None else 0.35 * probabilities.max(axis=1) ** 2
    ax.imshow(pixels.reshape(GRID_SIZE, GRID_SIZE, 4), origin="lower", extent=extent, aspect="auto")


def _draw_planes(ax: Any, model: BaseLinearClassifier, lower: Floats, upper: Floats, draw_margins: bool) -> None:
    """Draw the separating plane of a binary linear model, clipped to the box between `lower` and `upper`."""
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    box_size = upper - lower
    unit_corners = np.array(list(itertools.product((0.0, 1.0), repeat=3)))
    corner_scores = model.decision_function(lower + unit_corners * box_size)
    predictor = model.get_predictor()
    levels_and_opacities = [(float(predictor.threshold), 0.35)]
    if draw_margins:
        levels_and_opacities += [(margin_score, 0.1) for margin_score in MARGIN_SCORES]
    for level, opacity in levels_and_opacities:
        vertices = _intersect_unit_cube(unit_corners, corner_scores, level)
        if vertices is not None:
            polygon = lower + vertices * box_size
            ax.add_collection3d(Poly3DCollection([polygon], facecolor="0.3", edgecolor="black", alpha=opacity))
    normal = predictor.get_dense_coef()[0] * box_size
    ax.view_init(elev=15, azim=np.degrees(np.arctan2(normal[1], normal[0])) + AZIMUTH_OFFSET_DEGREES)


def _intersect_unit_cube(corners: Floats, corner_scores: Floats, level: float) -> Floats | None:
    """Return the vertices of the polygon in which the plane `score == level` cuts the cube, or None if it does not."""
    intersections = []
    for start, end in itertools.combinations(range(len(corners)), 2):
        is_edge = np.count_nonzero(corners[start] != corners[end]) == 1
        if is_edge and (corner_scores[start] > level) != (corner_scores[end] > level):
            fraction = (level - corner_scores[start]) / (corner_scores[end] - corner_scores[start])
            intersections.append(corners[start] + fraction * (corners[end] - corners[start]))
    if not intersections:
        return None
    # Sort the vertices by their angle around the centroid. The first two singular vectors are coordinates in the plane.
    vertices = np.array(intersections)
    plane_coordinates, _, _ = np.linalg.svd(vertices - vertices.mean(axis=0))
    return vertices[np.argsort(np.arctan2(plane_coordinates[:, 1], plane_coordinates[:, 0]))]
