"""Compare the online update rules with NumPy references, scikit-learn and theoretical mistake bounds."""

import numpy as np
import online_reference
import pytest
import scipy.sparse as sp
import synthetic_data
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.metrics import log_loss

from fastlin import ConvergenceWarning, LogisticRegression, Perceptron, SGDClassifier, Winnow

X, y = synthetic_data.make_dense(200, 11)
X *= np.random.default_rng(0).random(X.shape) < 0.6
Y_SIGNED = 2 * y - 1
UNIT_WEIGHT = np.ones(len(y))
SAMPLE_WEIGHT = np.random.default_rng(1).uniform(0.2, 3, len(y))
parametrize_layout = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])


def assert_matches_reference(model, fit_reference, X_train, sample_weight=UNIT_WEIGHT, tolerance=1e-10):
    """Compare `model` with `fit_reference(row_slice)` after 1, 2, 9 and all rows.

    The early comparisons detect errors in the first updates, which later updates could mask.
    """
    for start, stop in (0, 1), (1, 2), (2, 9), (9, len(y)):
        model.partial_fit(X_train[start:stop], y[start:stop], [0, 1], sample_weight[start:stop])
        coef, intercept = fit_reference(slice(stop))
        actual = np.append(model.coef_, model.intercept_)
        atol = tolerance * max(np.abs(coef).max(), 1e-3)
        np.testing.assert_allclose(actual, np.append(coef, intercept), rtol=tolerance, atol=atol)


@parametrize_layout
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("margin", [0, 2.5])
def test_perceptron_matches_reference(layout, margin, average):
    model = Perceptron(margin=margin, average=average)

    def fit_reference(rows):
        return online_reference.fit_perceptron(X[rows], Y_SIGNED[rows], SAMPLE_WEIGHT[rows], margin, average)

    assert_matches_reference(model, fit_reference, layout(X), SAMPLE_WEIGHT)


@parametrize_layout
@pytest.mark.parametrize("X_train", [(X > 0) * 1.0, np.abs(X)], ids=["binary", "real"])
@pytest.mark.parametrize(
    ("variant", "promotion", "margin"), [("winnow1", 2, 0), ("winnow2", 2, 0), ("winnow2", 1.3, 1)]
)
def test_winnow_matches_reference(layout, X_train, variant, promotion, margin):
    model = Winnow(variant, promotion=promotion, theta=4, margin=margin)
    demotion = 1 / promotion if variant == "winnow2" else 0.0

    def fit_reference(rows):
        return online_reference.fit_winnow(X_train[rows], Y_SIGNED[rows], promotion, demotion, theta=4, margin=margin)

    assert_matches_reference(model, fit_reference, layout(X_train))


@parametrize_layout
@pytest.mark.parametrize("average", [False, True])
def test_balanced_winnow_matches_reference(layout, average):
    model = Winnow(promotion=1.4, margin=0.3, average=average)

    def fit_reference(rows):
        return online_reference.fit_balanced_winnow(
            X[rows], Y_SIGNED[rows], SAMPLE_WEIGHT[rows], promotion=1.4, margin=0.3, average=average
        )

    assert_matches_reference(model, fit_reference, layout(X), SAMPLE_WEIGHT)


SCHEDULES = {
    "constant": lambda t: 0.03,
    "inverse": lambda t: 0.03 / t,
    "invscaling": lambda t: 0.03 / t**0.3,
    "optimal": lambda t: 1 / (0.5 * (0.5**-0.75 + t - 1)),
}


@parametrize_layout
@pytest.mark.parametrize(("l1_ratio", "average"), [(0, 0), (0, 1), (0.1, 0), (1, 0)])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("loss", online_reference.NEGATIVE_LOSS_DERIVATIVES)
def test_scheduled_sgd_matches_reference(layout, loss, schedule, l1_ratio, average):
    model = SGDClassifier(loss, penalty="elasticnet", alpha=0.5, l1_ratio=l1_ratio, average=average)
    model.set_params(learning_rate=schedule, eta0=0.03, power_t=0.3)
    l1_strength = 0.5 * l1_ratio
    l2_strength = 0.5 * (1 - l1_ratio)

    def fit_reference(rows):
        return online_reference.fit_sgd(
            X[rows], Y_SIGNED[rows], SAMPLE_WEIGHT[rows], loss, SCHEDULES[schedule], l1_strength, l2_strength, average
        )

    assert_matches_reference(model, fit_reference, layout(X), SAMPLE_WEIGHT)


@pytest.mark.parametrize("alpha", [3, 10, 50])
def test_averaged_sgd_matches_reference_when_scale_underflows(alpha):
    model = SGDClassifier("log_loss", alpha=alpha, learning_rate="constant", eta0=0.1, average=1)

    def fit_reference(rows):
        return online_reference.fit_sgd(
            X[rows],
            Y_SIGNED[rows],
            UNIT_WEIGHT[rows],
            "log_loss",
            lambda t: 0.1,
            l1_strength=0,
            l2_strength=alpha,
            average_from=1,
        )

    assert_matches_reference(model, fit_reference, X, tolerance=1e-8)


@parametrize_layout
def test_adagrad_matches_reference(layout):
    model = SGDClassifier("log_loss", penalty=None, learning_rate="adagrad", eta0=0.3)

    def fit_reference(rows):
        return online_reference.fit_adagrad(X[rows], Y_SIGNED[rows], "log_loss", step_size=0.3)

    assert_matches_reference(model, fit_reference, layout(X), tolerance=1e-4)


@parametrize_layout
def test_ftrl_matches_reference(layout):
    model = SGDClassifier("log_loss", penalty="elasticnet", alpha=0.04, l1_ratio=0.75, learning_rate="ftrl", eta0=0.3)

    def fit_reference(rows):
        return online_reference.fit_ftrl(
            X[rows], Y_SIGNED[rows], step_size=0.3, beta=1, l1_strength=0.03, l2_strength=0.01
        )

    assert_matches_reference(model, fit_reference, layout(X), tolerance=1e-4)
    assert 0 < np.count_nonzero(model.coef_) < X.shape[1]


@parametrize_layout
def test_default_update_rule_matches_reference(layout):
    model = SGDClassifier("log_loss", alpha=0.01)

    def fit_reference(rows):
        return online_reference.fit_normalized_sgd(X[rows], Y_SIGNED[rows], SAMPLE_WEIGHT[rows], l2_strength=0.01)

    assert_matches_reference(model, fit_reference, layout(X), SAMPLE_WEIGHT, tolerance=2e-4)


@pytest.mark.parametrize("options", [{"learning_rate": "adagrad"}, {"learning_rate": "constant", "penalty": "l1"}])
def test_lazy_average_equals_mean_of_iterates(options):
    unaveraged = SGDClassifier(alpha=1e-9, eta0=0.1, average=0, **options)
    iterates = [unaveraged.learn_one(x, label).coef_ for x, label in zip(X, y, strict=True)]
    averaged = SGDClassifier(alpha=1e-9, eta0=0.1, average=20, **options).partial_fit(sp.csr_array(X), y)
    np.testing.assert_allclose(averaged.coef_, np.mean(iterates[19:], axis=0), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        *({"loss": loss} for loss in linear_model.SGDClassifier.loss_functions),
        {"learning_rate": "pa1", "penalty": None},
        {"learning_rate": "pa2", "eta0": 0.5},
        {"learning_rate": "optimal", "alpha": 0.01, "average": 50},
        {"learning_rate": "invscaling", "penalty": "l1", "alpha": 0.01, "fit_intercept": False},
    ],
    ids=str,
)
def test_sgd_matches_sklearn(options, n_classes):
    y_train = synthetic_data.make_multiclass_labels(X, n_classes)
    options = {"learning_rate": "constant", "shuffle": False, "max_iter": 3, "tol": None} | options
    model = SGDClassifier(**options).fit(X, y_train)
    baseline = linear_model.SGDClassifier(**options).fit(X, y_train)
    np.testing.assert_allclose(model.coef_, baseline.coef_, atol=1e-9)
    np.testing.assert_allclose(model.intercept_, baseline.intercept_, atol=1e-9)
    assert (model.n_iter_, model.t_) == (baseline.n_iter_, baseline.t_)


@pytest.mark.parametrize("learning_rate", ["constant", "adaptive"])
def test_tol_stops_at_same_epoch_as_sklearn(learning_rate):
    options = {"loss": "log_loss", "penalty": None, "learning_rate": learning_rate, "shuffle": False}
    assert SGDClassifier(**options).fit(X, y).n_iter_ == linear_model.SGDClassifier(**options).fit(X, y).n_iter_


@given(st.integers(0, 10**6), st.integers(2, 30), st.floats(0.02, 0.3))
def test_perceptron_satisfies_novikoff_mistake_bound(seed, n_features, min_margin):
    rng = np.random.default_rng(seed)
    X_train = rng.uniform(-1, 1, (400, n_features))
    direction = rng.normal(size=n_features)
    scores = X_train @ direction / np.linalg.norm(direction)
    outside_margin = np.abs(scores) > min_margin
    X_train = X_train[outside_margin]
    scores = scores[outside_margin]
    y_train = scores > 0
    mistake_bound = (X_train**2).sum(axis=1).max() / np.abs(scores).min() ** 2

    model = Perceptron(fit_intercept=False, max_iter=10**5, n_iter_no_change=10**5).fit(X_train, y_train)
    assert 0 < sum(model.mistakes_) <= mistake_bound
    assert (model.mistakes_[-1], model.converged_, model.score(X_train, y_train)) == (0, True, 1)


@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([16, 100, 1024]), st.floats(0.02, 0.5))
def test_winnow_satisfies_littlestone_mistake_bounds(seed, n_relevant, n_features, density):
    X_train = np.random.default_rng(seed).random((600, n_features)) < density
    X_train[:, :n_relevant] &= np.arange(600)[:, None] % (2 * n_relevant) == np.arange(n_relevant)
    y_train = X_train[:, :n_relevant].any(axis=1)
    max_promotions = 1 + np.log2(n_features)
    assert sum(Winnow("winnow1").partial_fit(X_train, y_train).mistakes_) <= 1 + 2 * n_relevant * max_promotions
    assert sum(Winnow("winnow2").partial_fit(X_train, y_train).mistakes_) <= 2 + 3 * n_relevant * max_promotions


def test_winnow_makes_fewer_mistakes_than_perceptron_with_irrelevant_features():
    X_train = np.random.default_rng(0).random((3000, 2000)) < 0.2
    y_train = X_train[:, :3].any(axis=1)
    winnow = Winnow("winnow2").partial_fit(X_train, y_train)
    perceptron = Perceptron().partial_fit(X_train, y_train)
    assert 4 * winnow.mistakes_[0] < perceptron.mistakes_[0]


@pytest.mark.parametrize("variant", ["winnow2", "balanced"])
def test_winnow_recovers_after_repeated_demotions(variant):
    # Each negative row demotes both features. The positive rows promote the second, so the mistake recurs.
    model = Winnow(variant, promotion=8, theta=1, fit_intercept=False, average=False, margin=1e30)
    model.partial_fit(np.tile([[1.0, 1.0], [0, 1], [0, 1]], (20_000, 1)), np.tile([0, 1, 1], 20_000))
    np.testing.assert_allclose(model.coef_, [[1e-30 if variant == "winnow2" else -1e30, 1e30]])
    model.set_params(margin=0).partial_fit(np.tile([1.0, 0], (100, 1)), np.ones(100, int))
    assert model.predict([[1, 0]]) == 1


def test_default_winnow_is_accurate_on_counts_and_tfidf():
    X_tfidf, y_text = synthetic_data.make_sparse(6000, 2000, 40)
    X_counts = sp.csr_array((np.ceil(30 * X_tfidf.data**2), X_tfidf.indices, X_tfidf.indptr))
    for X_text in X_tfidf, X_counts:
        X_train = X_text[:4000]
        X_test = X_text[4000:]
        y_train = y_text[:4000]
        y_test = y_text[4000:]
        winnow = Winnow(tol=None, max_iter=5).fit(X_train, y_train)
        perceptron = Perceptron(tol=None, max_iter=5).fit(X_train, y_train)
        assert winnow.score(X_test, y_test) > max(perceptron.score(X_test, y_test) - 0.03, 0.62)


def test_perceptron_converges_or_warns_on_small_margin():
    X_train = np.random.default_rng(0).normal(size=(2000, 5))
    y_train = X_train[:, 0] > 0
    with pytest.warns(ConvergenceWarning, match="mistakes in the last"):
        assert not Perceptron().fit(X_train, y_train).converged_
    model = Perceptron(tol=None, max_iter=5000).fit(X_train, y_train)
    assert model.converged_
    assert model.score(X_train, y_train) == 1


def test_perceptron_averages_unless_last_epoch_has_no_mistakes():
    def fit_coef(y_train, **options):
        return Perceptron(tol=None, max_iter=2000, **options).fit(X, y_train).coef_

    assert (fit_coef(y) == fit_coef(y, average=True)).all()
    y_separable = X[:, 0] + X[:, 1] > 1
    assert (fit_coef(y_separable) == fit_coef(y_separable, average=False)).all()
    assert (fit_coef(y_separable) != fit_coef(y_separable, average=True)).any()


@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_hinge", "modified_huber", "perceptron"])
def test_default_update_rule_is_invariant_to_feature_scale(loss):
    scales = 2.0 ** np.arange(-12, 21, 3)  # Scaling by powers of two does not change rounding errors.
    unscaled = SGDClassifier(loss, penalty=None).fit(X, y)
    scaled = SGDClassifier(loss, penalty=None).fit(X * scales, y)
    np.testing.assert_allclose(scaled.coef_ * scales, unscaled.coef_, rtol=1e-9)
    assert unscaled.score(X, y) > 0.6


def test_default_update_rule_fits_unscaled_features_in_one_epoch():
    rng = np.random.default_rng(0)
    credit_limit = rng.lognormal(11, 0.7, 20_000)
    late_payments = rng.poisson(0.5, 20_000)
    X_train = np.c_[credit_limit, credit_limit * rng.random(20_000), late_payments, rng.integers(20, 70, 20_000)]
    y_train = synthetic_data.make_binary_labels(late_payments - credit_limit / 1e5, rng)
    optimal_loss = log_loss(y_train, LogisticRegression().fit(X_train, y_train).predict_proba(X_train))
    assert SGDClassifier("log_loss").partial_fit(X_train, y_train).progressive_loss_ < 1.06 * optimal_loss


@pytest.mark.parametrize("n_features", [20, 150], ids=["deterministic_updates", "sampled_updates"])
@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"average": 3000}, {"learning_rate": "ftrl", "eta0": 0.3}])
def test_adaptive_update_rules_approach_optimum(options, n_features):
    X_train, y_train = synthetic_data.make_dense(3000, n_features)
    is_l1 = options.get("penalty") == "l1"

    def compute_objective(model):
        penalty = np.abs(model.coef_).sum() if is_l1 else (model.coef_**2).sum() / 2
        return log_loss(y_train, model.predict_proba(X_train)) + 0.003 * penalty

    model = SGDClassifier("log_loss", alpha=0.003, tol=None, max_iter=60, **options).fit(X_train, y_train)
    optimum = LogisticRegression(C=1 / 9, l1_ratio=float(is_l1)).fit(X_train, y_train)
    assert compute_objective(model) < 1.015 * compute_objective(optimum)


def test_large_sample_weight_does_not_overshoot_hinge_margin():
    for weight in 10, 1e6, 1e30:
        model = SGDClassifier(penalty=None).learn_one([3.0, -40.0], 1, weight).learn_one([0, 0], 0, 0)
        assert 0 < model.decision_function([[3, -40]]) <= 1.001


def test_diverging_sgd_warns_and_keeps_coef_finite():
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model = SGDClassifier("squared_hinge", learning_rate="constant", eta0=10, tol=None, max_iter=50).fit(X, y)
    assert np.isfinite(model.coef_).all()
