"""NumPy implementations of the online update rules as published, without lazy updates.

Preconditioning is the exception: it is fastlin's own.

Labels are -1 and 1. Each `fit_*` function makes one pass over the rows and returns `(coef, intercept)`.
"""

from typing import NamedTuple

import numpy as np

# The negative derivative of each loss with respect to the margin.
NEGATIVE_LOSS_DERIVATIVES = {
    "log_loss": lambda margin: np.exp(-np.logaddexp(0, margin)),
    "hinge": lambda margin: float(margin <= 1),
    "squared_hinge": lambda margin: 2 * max(1 - margin, 0),
    "modified_huber": lambda margin: min(2 * max(1 - margin, 0), 4),
    "perceptron": lambda margin: float(margin <= 0),
}


def shrink(z, amount):
    """Soft-threshold `z`: move each entry towards zero by at most `amount`."""
    return z - np.clip(z, -amount, amount)


def append_intercept_column(X):
    return np.c_[X, np.ones(len(X))]


class Adjustment(NamedTuple):
    """A change of one feature's centre, which precedes a step."""

    column: int
    shift: float
    variance: float
    should_restart: bool  # the feature's earlier updates had an offset or an outlier


def has_offset(values, center, n_sampled_rows, min_ratio):
    """Return whether a feature's sampled non-zero values are over `min_ratio` standard deviations from `center`."""
    trimmed = np.sort(values)[1:-1]
    return len(values) >= n_sampled_rows - 1 and abs(trimmed.mean() - center) > min_ratio * trimmed.std() > 0


def plan_preconditioning(X):
    """Return the adjustments that precede each step. Valid for up to 1,024 short rows, if no centred column has zeros.

    A constant column is never centred, as in the default rule of `SGDClassifier`.
    """
    adjustments = [[] for _ in X]
    centers = np.zeros(X.shape[1])
    samples = {column: [] for column in np.flatnonzero(X[0])}
    unchecked_columns = set(samples)
    start = 0
    stop = 16
    while stop < len(X):
        window = X[start : stop : (start // 32) | 1]
        for column in np.flatnonzero(X[start]):
            samples.setdefault(column, [])
        for column, values in samples.items():
            values.extend(window[window[:, column] != 0, column])
        is_centering = centers.any() or any(
            has_offset(values, 0, len(window), 2 + 48 / len(values)) for values in samples.values() if values
        )
        for column, values in list(samples.items()):
            if len(values) >= 6:
                trimmed = np.sort(values)[1:-1]
                should_move = is_centering and has_offset(values, centers[column], len(window), 1)
                center = trimmed.mean() if should_move else centers[column]
                has_outlier = np.abs(np.array(values) - center).max() > 30 * np.sqrt(np.mean((trimmed - center) ** 2))
                should_restart = (should_move and not centers[column]) or (has_outlier and column in unchecked_columns)
                if should_move or should_restart:
                    variance = np.mean((trimmed - center) ** 2)
                    adjustments[stop].append(Adjustment(column, center - centers[column], variance, should_restart))
                centers[column] = center
                values.clear()
                unchecked_columns.discard(column)
                if should_restart:
                    unchecked_columns.add(column)
            if not centers[column] and column not in unchecked_columns:
                del samples[column]
        start = stop
        stop *= 2
    return adjustments


def fit_perceptron(X, y, sample_weight, margin=0.0, average=False, precondition=False):
    """Run the perceptron. With `precondition`, valid if features are centred within 64 rows and norms vary little."""
    coef, coef_sum, centers, variances = np.zeros((4, X.shape[1]))
    intercept = 0  # for the centred features
    intercept_sum = 0
    adjustments = plan_preconditioning(X) if precondition else [[]] * len(X)
    for x, label, weight, step_adjustments in zip(X, y, sample_weight, adjustments, strict=True):
        for column, shift, variance, should_restart in step_adjustments:
            if should_restart:
                coef[column] = 0
                coef_sum[column] = 0
            centers[column] += shift
            variances[column] = variance if centers[column] else 0
            intercept += coef[column] * shift
            intercept_sum += coef_sum[column] * shift
        if label * ((x - centers) @ coef + intercept) <= margin:
            coef += weight * label * (x - centers)
            intercept += weight * label * max(1, variances.max())
        coef_sum += coef
        intercept_sum += intercept
    if average:
        coef = coef_sum / len(X)
        intercept = intercept_sum / len(X)
    return coef, intercept - coef @ centers


def fit_winnow(X, y, promotion, demotion, theta, margin=0.0):
    w = np.ones(X.shape[1])
    for x, label in zip(X, y, strict=True):
        exponents = x / max(1, x.max())
        if label > 0 and x @ w <= theta + margin:
            w = w * promotion**exponents
        elif label < 0 and x @ w > theta - margin:
            w = w * demotion**exponents
    return w, -theta


def fit_balanced_winnow(X, y, sample_weight, promotion, margin, average):
    w_positive = np.ones(X.shape[1] + 1)
    w_negative = np.ones(X.shape[1] + 1)
    w_sum = 0
    for x, label, weight in zip(X, y, sample_weight, strict=True):
        if label * (np.append(x, 1) @ (w_positive - w_negative)) <= margin:
            scaled_x = x / max(1, np.abs(x).max())
            factors = promotion ** (label * weight * np.append(scaled_x, 1))
            w_positive = w_positive * factors
            w_negative = w_negative / factors
        w_sum = w_sum + w_positive - w_negative
    w = w_sum / len(X) if average else w_positive - w_negative
    return w[:-1], w[-1]


def fit_sgd(X, y, sample_weight, loss, schedule, l1_strength, l2_strength, average_from=0):
    """Run SGD with step size `schedule(t)` and the cumulative L1 penalty of Tsuruoka et al.

    The result is the mean of the iterates from step `average_from` onwards, or the last iterate if that is 0.
    """
    z = np.zeros(X.shape[1])  # The coefficients before soft-thresholding.
    intercept = 0.0
    cumulative_l1 = 0.0
    iterates = []
    for t, (x, label, weight) in enumerate(zip(X, y, sample_weight, strict=True), 1):
        step_size = schedule(t)
        decay = max(1 - step_size * l2_strength, 0)
        margin = label * (x @ shrink(z, cumulative_l1) + intercept)
        update = step_size * weight * label * NEGATIVE_LOSS_DERIVATIVES[loss](margin)
        z = decay * z + update * x
        intercept += update
        cumulative_l1 = decay * cumulative_l1 + step_size * l1_strength
        iterates.append(np.append(shrink(z, cumulative_l1), intercept))
    w = np.mean(iterates[average_from - 1 :], axis=0)
    return w[:-1], w[-1]


def fit_adagrad(X, y, loss, step_size):
    w = np.zeros(X.shape[1] + 1)
    squared_gradient_sum = np.zeros(X.shape[1] + 1)
    for x, label in zip(append_intercept_column(X), y, strict=True):
        gradient = -label * NEGATIVE_LOSS_DERIVATIVES[loss](label * (x @ w)) * x
        squared_gradient_sum += gradient**2
        w -= step_size * gradient / (np.sqrt(squared_gradient_sum) + 1e-10)
    return w[:-1], w[-1]


def fit_ftrl(X, y, step_size, beta, l1_strength, l2_strength):
    """Run Algorithm 1 of McMahan et al., in its notation, with penalties proportional to the step count."""
    z, n, w = np.zeros((3, X.shape[1] + 1))
    is_penalized = np.arange(len(w)) < X.shape[1]
    for t, (x, label) in enumerate(zip(append_intercept_column(X), y, strict=True), 1):
        gradient = -label * NEGATIVE_LOSS_DERIVATIVES["log_loss"](label * (x @ w)) * x
        sigma = (np.sqrt(n + gradient**2) - np.sqrt(n)) / step_size
        z += gradient - sigma * w
        n += gradient**2
        denominator = (beta + np.sqrt(n)) / step_size + t * l2_strength * is_penalized
        w = -shrink(z, t * l1_strength * is_penalized) / denominator
    return w[:-1], w[-1]


def fit_normalized_sgd(X, y, sample_weight, l2_strength):
    """Run the default update rule on the log loss. Valid for the first 1,000 rows and for margins above -8."""
    z = np.zeros(X.shape[1])  # The coefficients divided by their learning rates.
    gradient_norms = np.zeros(X.shape[1])
    intercept = 0
    intercept_gradient_norm = 0
    nnz = 0
    gradient_ema = 0.25
    centers = np.zeros(X.shape[1])
    adjustments = plan_preconditioning(X)
    for t, (raw_x, label, weight) in enumerate(zip(X, y, sample_weight, strict=True)):
        eta = 1.3 / np.sqrt(1 + nnz / max(t, 1))
        coef = z / (l2_strength * t + gradient_norms / eta + 1e-150)
        for column, shift, variance, should_restart in adjustments[t]:
            centers[column] += shift
            intercept += coef[column] * shift
            if should_restart:
                gradient_norms[column] = min(gradient_norms[column], variance * intercept_gradient_norm)
        x = raw_x - centers
        learning_rates = 1 / (l2_strength * t + gradient_norms / eta + 1e-150)
        z = coef / learning_rates
        margin = label * (x @ (z * learning_rates) + intercept)
        residual = NEGATIVE_LOSS_DERIVATIVES["log_loss"](margin)

        # Damp the step by the curvature of the loss and by the change in score that a unit step causes.
        feature_sensitivity = np.minimum(x**2 * learning_rates, 4 * eta / weight).sum()
        nnz += np.count_nonzero(x)
        if t == 0:
            eta = 1.3 / np.sqrt(1 + nnz)
        sensitivity = weight * (feature_sensitivity + eta / max(intercept_gradient_norm, weight / 4))
        curvature = residual * (1 - residual) + max(residual - 0.5, 0) / 2
        step = weight * label * residual / (1 + sensitivity / 4 * curvature)

        gradient_ema += (np.clip(residual**2, 1e-6, 1) - gradient_ema) / (t + 2)
        scaled_gradient = weight * (residual * np.sqrt(gradient_ema))
        new_norms = np.maximum(np.hypot(gradient_norms, scaled_gradient * x**2), weight * x**2 / 4)
        norm_increase = np.minimum(new_norms - gradient_norms, gradient_norms)
        z = z + step * x + norm_increase / eta * z * learning_rates
        gradient_norms = new_norms
        intercept_gradient_norm = max(np.hypot(intercept_gradient_norm, scaled_gradient), weight / 4)
        intercept += eta * step / intercept_gradient_norm

    n_samples = len(X)
    inverse_rates = l2_strength * n_samples + gradient_norms * np.sqrt(1 + nnz / n_samples) / 1.3 + 1e-150
    coef = z / inverse_rates
    return coef, intercept - coef @ centers
