"""Fits the affine map from a model's scores to log-odds, given scores of held-out samples.

References
----------
Platt (1999), "Probabilistic outputs for support vector machines and comparisons to regularized likelihood methods".
"""

import numpy as np

from fastlin._data.matrix_ops import wrap_dense
from fastlin._kernels.batch.losses import LOSSES
from fastlin._kernels.prediction.decision import LOG_PROBABILITIES, Decision
from fastlin._optimize.convergence import ConvergenceMonitor
from fastlin._optimize.datafits.binary import BinaryDatafit
from fastlin._optimize.penalty import NO_PENALTY
from fastlin._optimize.problem import Problem
from fastlin._optimize.solve import solve
from fastlin._optimize.solver import SolverOptions
from fastlin._parallel.blas import single_threaded_blas
from fastlin._utils.arrays import Codes, Floats, Mask

PLATT_TOL = 1e-12
PLATT_MAX_ITER = 200
MIN_RELATIVE_SCORE_SCALE = 1e-12  # scores that vary by less than this fraction of their mean are treated as constant

MIN_STANDARDIZED_SCORE = -1e6  # limits the loss that a class with an extremely low score can contribute
OFFSET_L2_STRENGTH = 0.1  # keeps the offset of a class without held-out samples finite


def fit_platt_scaling(scores: Floats, is_positive: Mask, sample_weight: Floats) -> tuple[float, float]:
    """Return the slope and the offset for which `sigmoid(slope * scores + offset)` has the lowest log loss.

    All arguments have shape (n_samples,). A negative slope would reverse the model's ranking, so the slope is zero in
    that case, and the offset gives the base rate.
    """
    sample_weight = _rescale_to_counts(sample_weight)
    n_positive = sample_weight[is_positive].sum()
    n_negative = sample_weight[~is_positive].sum()
    # Platt's soft targets are never 0 or 1, so the slope is finite even if the scores separate the classes.
    targets = np.where(is_positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    # Each sample appears twice: as a positive with the weight `target`, and as a negative with the weight `1 - target`.
    signed_weights = np.concatenate([targets * sample_weight, (targets - 1) * sample_weight]) / sample_weight.mean()

    center = np.average(scores, weights=sample_weight)
    scale = np.abs(scores - np.median(scores)).mean()
    if scale > MIN_RELATIVE_SCORE_SCALE * abs(center):
        slope, offset = _fit_univariate_logistic(np.tile((scores - center) / scale, 2), signed_weights)
        if slope > 0:
            return slope / scale, offset - slope / scale * center
    base_odds = signed_weights[signed_weights > 0].sum() / -signed_weights[signed_weights < 0].sum()
    return 0.0, float(np.log(base_odds))


def fit_temperature_scaling(scores: Floats, codes: Codes, sample_weight: Floats) -> Floats:
    """Find one slope, and an offset for each class, that minimise the log loss of `softmax(slope * scores + offsets)`.

    Parameters
    ----------
    scores : array of shape (n_samples, n_classes)
    codes : array of shape (n_samples,)
        The index of each sample's true class.
    sample_weight : array of shape (n_samples,)

    Returns
    -------
    array of shape (2, n_classes)
        The first row repeats the non-negative slope, and the second holds the offsets.
    """
    from scipy.optimize import minimize

    n_samples, n_classes = scores.shape
    rows = np.arange(n_samples)
    sample_weight = _rescale_to_counts(sample_weight)
    class_totals = np.bincount(codes, sample_weight, n_classes)
    is_true_class = codes[:, None] == np.arange(n_classes)
    best_other_classes = np.where(is_true_class, -np.inf, scores).argmax(axis=1)
    scale = np.abs(scores[rows, codes] - scores[rows, best_other_classes]).mean() or 1.0
    scores = np.maximum((scores - scores.max(axis=1, keepdims=True)) / scale, MIN_STANDARDIZED_SCORE)

    # As in Platt scaling, soft targets keep the slope finite. The best other class gets the remaining probability.
    targets = is_true_class.astype(np.float64)
    targets[rows, best_other_classes] = 1 / (class_totals[codes] + 2)
    targets[rows, codes] -= targets[rows, best_other_classes]

    softmax = Decision("multinomial", "log_loss", np.arange(n_classes))
    normalized_weight = sample_weight / sample_weight.sum()
    l2_strength = OFFSET_L2_STRENGTH / class_totals.sum()
    # A diagonal preconditioner, with which the offsets of rare classes converge as fast as those of frequent ones.
    offset_scales = np.sqrt(np.maximum(class_totals, 1) / class_totals.sum())

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        slope = parameters[0]
        offsets = parameters[1:] / offset_scales
        log_proba = softmax.apply(slope * scores + offsets, LOG_PROBABILITIES)
        loss = -normalized_weight @ (targets * log_proba).sum(axis=1) + l2_strength * offsets @ offsets / 2
        residuals = (np.exp(log_proba) - targets) * normalized_weight[:, None]
        offset_gradient = (residuals.sum(axis=0) + l2_strength * offsets) / offset_scales
        return loss, np.append(np.vdot(residuals, scores), offset_gradient)

    initial_parameters = np.append(1.0, np.zeros(n_classes))
    bounds = [(0, None)] + [(None, None)] * n_classes
    with single_threaded_blas:
        optimum = minimize(compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B", bounds=bounds).x
    return np.array([np.full(n_classes, optimum[0] / scale), optimum[1:] / offset_scales])


def _rescale_to_counts(sample_weight: Floats) -> Floats:
    """Scale the weights to a mean of at least 1. The soft targets treat them as counts, and they may be normalised."""
    return sample_weight / min(float(sample_weight.mean()), 1)


def _fit_univariate_logistic(feature: Floats, signed_weights: Floats) -> Floats:
    """Return the slope and the intercept of an unpenalised logistic regression, whose labels are the weights' signs."""
    datafit = BinaryDatafit(wrap_dense(feature[:, None]), LOSSES["log_loss"], signed_weights)
    problem = Problem(datafit, NO_PENALTY, fit_intercept=True)
    with single_threaded_blas:
        return solve(problem, SolverOptions("newton"), ConvergenceMonitor(PLATT_TOL, PLATT_MAX_ITER)).coef
