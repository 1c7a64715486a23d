"""The plotted data matches the model's scores, coefficients and fit history."""

import io

import numpy as np
import pandas as pd
import pytest
import synthetic_data
from fitted_models import COUNTS, Y_BINARY, Y_MULTICLASS, get_fitted_model
from matplotlib.figure import Figure
from sklearn import metrics

import fastlin as fl
from fastlin import plot

X, y = synthetic_data.make_dense(d=3)
X_2D = X[:, :2]


@pytest.fixture
def ax():
    """Yield new axes, and render their figure at teardown to detect drawing errors."""
    figure = Figure()
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), dpi=30)


def get_contours(ax):
    """Return a dict that maps the first level of each contour set to its vertices."""
    contour_sets = [collection for collection in ax.collections if hasattr(collection, "levels")]
    return {contour_set.levels[0]: np.vstack(contour_set.allsegs[0]) for contour_set in contour_sets}


@pytest.mark.parametrize(
    ("model", "levels"),
    [
        (fl.LogisticRegression(threshold=0.5), [0.5]),
        (fl.LinearSVC(), [0, -1, 1]),
        (fl.KernelClassifier(fl.LinearSVC(loss="hinge")), [0, -1, 1]),
        (fl.LinearDiscriminantAnalysis(), [0]),
    ],
    ids=repr,
)
def test_boundary_and_margin_contours_match_decision_function(model, levels, ax):
    assert plot.boundary(model.fit(X_2D, y), X_2D, y, ax=ax) is ax
    contours = get_contours(ax)
    assert list(contours) == levels
    for level, vertices in contours.items():
        np.testing.assert_allclose(model.decision_function(vertices), level, atol=0.01)
    expected_axes_count = 2 if hasattr(model, "predict_proba") else 1  # Probabilities add a colour bar.
    assert len(ax.figure.axes) == expected_axes_count


def test_boundary_uses_overridden_decision_function(ax):
    class ShiftedSVC(fl.LinearSVC):
        def decision_function(self, X):
            return super().decision_function(X) + 0.5

    model = ShiftedSVC().fit(X_2D, y)
    vertices = get_contours(plot.boundary(model, X_2D, y, ax=ax))[0]
    np.testing.assert_allclose(model.decision_function(vertices), 0, atol=0.01)


def test_multiclass_boundary_is_where_top_two_scores_are_equal(ax):
    labels = synthetic_data.make_multiclass_labels(X_2D, 3)
    model = fl.LogisticRegression().fit(X_2D, labels)
    vertices = get_contours(plot.boundary(model, X_2D, ax=ax))[0]
    sorted_scores = np.sort(model.decision_function(vertices))
    np.testing.assert_allclose(sorted_scores[:, -1], sorted_scores[:, -2], atol=0.05)


def test_boundary_draws_planes_for_three_features(monkeypatch):
    from mpl_toolkits.mplot3d import art3d

    polygons = []
    original_init = art3d.Poly3DCollection.__init__

    def record_polygons(self, vertices, **kwargs):
        polygons.extend(vertices)
        original_init(self, vertices, **kwargs)

    monkeypatch.setattr(art3d.Poly3DCollection, "__init__", record_polygons)
    model = fl.LinearSVC().fit(X, y)
    ax = plot.boundary(model, X, y, ax=Figure().add_subplot(projection="3d"))
    ax.figure.savefig(io.BytesIO(), dpi=30)
    for polygon, level in zip(polygons, (0, -1, 1), strict=True):
        np.testing.assert_allclose(model.decision_function(polygon), level, atol=1e-9)


def test_weight_bars_match_coefficients_and_contribution_bars_sum_to_score(ax):
    model = get_fitted_model("from-weights")
    weight_bars = plot.weights(model, 2, ax=ax).patches
    assert [bar.get_width() for bar in weight_bars] == [2, 1, -1, -2.5]

    ax.clear()
    contribution_bars = plot.contributions(model, COUNTS[1], 2, ax=ax).patches
    assert sum(bar.get_width() for bar in contribution_bars) == pytest.approx(model.decision_function_one(COUNTS[1]))


def test_feature_names_and_labels_are_not_parsed_as_mathtext(ax):
    frame = pd.DataFrame(X_2D, columns=[r"$\frac{$", "$a_b$"])
    labels = np.array(["_low", r"$\bad$"])[y]
    model = fl.LogisticRegression().fit(frame, labels)
    plot.boundary(model, frame, labels, ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$\bad\$", "_low"]
    # Unescaped mathtext in these plots would raise when the fixture renders the figure.
    plot.weights(model, ax=ax.figure.add_subplot())
    plot.contributions(model, frame.iloc[0], ax=ax.figure.add_subplot())
    plot.roc(model, frame, labels, ax=ax.figure.add_subplot())


def test_path_convergence_and_step_size_curves_match_fit_results(ax):
    path = fl.regularization_path(fl.LogisticRegression(l1_ratio=1), X, y, 6)
    path_lines = plot.path(path, ["a", "b", "c"], ax=ax).lines
    expected_curves = {tuple(curve) for curve in path.coefs[:, 0].T}
    assert {tuple(line.get_ydata()) for line in path_lines} == expected_curves

    ax.clear()
    model = fl.LogisticRegression().fit(X, y)
    gap_line = plot.convergence(model, ax=ax).lines[0]
    assert gap_line.get_ydata()[-1] == max(model.gap_, 1e-16)

    ax.clear()
    online_line = plot.convergence(fl.Perceptron().partial_fit(X, y), ax=ax).lines[0]
    assert online_line.get_xdata()[-1] == len(y)

    ax.clear()
    search = fl.search_step_size(model, X, y)
    (best_line,) = (line for line in plot.step_sizes(search, ax=ax).lines if "best" in line.get_label())
    assert best_line.get_ydata()[-1] == search.curves[search.steps == search.best_step][0, -1]


def test_roc_and_precision_recall_match_sklearn(ax):
    model = get_fitted_model("svm-2")
    scores = model.decision_function(COUNTS)
    y_true = Y_BINARY == "yes"
    roc_line = plot.roc(model, COUNTS, Y_BINARY, ax=ax).lines[0]
    fpr, tpr, _ = metrics.roc_curve(y_true, scores, drop_intermediate=False)
    np.testing.assert_allclose(roc_line.get_data(), (fpr, tpr))

    ax.clear()
    legend = plot.precision_recall(model, COUNTS, Y_BINARY, ax=ax).get_legend()
    assert legend.texts[0].get_text() == f"yes: AP {metrics.average_precision_score(y_true, scores):.3f}"


def test_projection_draws_scatter_for_multiclass_and_histogram_for_binary(ax):
    model = get_fitted_model("fisher-4")
    collections = plot.projection(model, COUNTS, Y_MULTICLASS, ax=ax).collections
    points = np.vstack([collection.get_offsets() for collection in collections])
    expected_points = model.transform(COUNTS)[:, :2]
    np.testing.assert_allclose(np.sort(points, axis=0), np.sort(expected_points, axis=0))

    ax.clear()
    bars = plot.projection(get_fitted_model("lda-2"), COUNTS, Y_BINARY, ax=ax).patches
    assert sum(bar.get_height() for bar in bars) == 90


def test_plots_reject_unsupported_models_and_data(ax):
    svm = get_fitted_model("svm-2")
    for draw_plot, message in (
        (lambda: plot.boundary(svm, COUNTS, ax=ax), "2 or 3 features, not 6"),
        (lambda: plot.boundary(fl.LinearSVC().fit(X, y), X, ax=ax), "projection='3d'"),
        (lambda: plot.projection(svm, COUNTS, Y_BINARY, ax=ax), "FisherDiscriminant"),
        (lambda: plot.convergence(get_fitted_model("lda-2"), ax=ax), "no history_"),
        (lambda: plot.roc(svm, COUNTS, ["no"] * 90, ax=ax), "one class"),
    ):
        with pytest.raises(ValueError, match=message):
            draw_plot()
