"""NumPy reference implementations of the multiclass and L1-regularised objectives and their minima."""

import binary_reference
import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, softmax


def _make_indicator_matrix(y, n_scores):
    """Return a boolean (n_samples, n_scores) matrix. A single score column represents class 1."""
    classes = np.arange(n_scores) if n_scores > 1 else 1
    return y[:, None] == classes


def compute_objective(X, y, coef, intercept, loss, C=1.0, l1_ratio=0.0, sample_weight=1.0):
    """`loss` is "multinomial", "crammer_singer", or a binary loss, which is applied one-vs-rest."""
    scores = X @ coef.T + intercept
    is_true_class = _make_indicator_matrix(y, len(coef))
    if loss == "multinomial":
        losses = logsumexp(scores - scores[is_true_class][:, None], axis=1)
    elif loss == "crammer_singer":
        required_margins = np.where(is_true_class, 0, 1)
        losses = (scores - scores[is_true_class][:, None] + required_margins).max(axis=1)
    else:
        losses = binary_reference.LOSSES[loss](np.where(is_true_class, scores, -scores)).sum(axis=1)
    total_loss = (sample_weight * losses).sum()
    if np.isinf(C):
        return total_loss
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2
    return penalty + C * total_loss


def _get_loss_name(model):
    return model.multi_class_ if model.multi_class_ in ("multinomial", "crammer_singer") else model.loss


def compute_model_objective(model, X, y, sample_weight=1.0):
    loss = _get_loss_name(model)
    return compute_objective(X, y, model.coef_, model.intercept_, loss, model.C, model.l1_ratio, sample_weight)


def _compute_loss_derivatives(scores, is_true_class, loss, smoothing):
    """Return each sample's gradient and Hessian of the loss with respect to its scores."""
    identity = np.eye(is_true_class.shape[1])
    if loss in binary_reference.DERIVATIVES:
        signs = np.where(is_true_class, 1, -1)
        first_derivative, second_derivative = binary_reference.DERIVATIVES[loss](signs * scores)
        return signs * first_derivative, second_derivative[:, :, None] * identity
    temperature = 1
    if loss == "crammer_singer":
        # The log-sum-exp converges to the maximum as the temperature tends to zero.
        temperature = smoothing
        scores = scores + np.where(is_true_class, 0, 1)
    proba = softmax(scores / temperature, axis=1)
    hessians = (proba[:, :, None] * identity - proba[:, :, None] * proba[:, None, :]) / temperature
    return proba - is_true_class, hessians


def minimize_objective(X, y, loss, C=1.0, l1_ratio=0.0, fit_intercept=True, sample_weight=1.0):
    """Return (coef, intercept) by Newton's method, with decreasing smoothing of the hinge loss and the L1 norm."""
    X = X.toarray() if sp.issparse(X) else X
    is_binary = y.max() <= 1 and loss in binary_reference.DERIVATIVES
    n_scores = 1 if is_binary else y.max() + 1
    is_true_class = _make_indicator_matrix(y, n_scores)
    sample_weight = sample_weight * np.ones(len(y))
    design, center, scale = binary_reference.standardize_columns(X, fit_intercept)
    weighted_design = design * sample_weight[:, None]
    l1_strength = np.append(l1_ratio / (C * scale), 0)[:, None]
    l2_strength = np.append((1 - l1_ratio) / (C * scale**2), 0)[:, None]

    def compute_derivatives(params, smoothing):
        score_gradients, score_hessians = _compute_loss_derivatives(design @ params, is_true_class, loss, smoothing)
        loss_gradient = design.T @ (sample_weight[:, None] * score_gradients)
        l1_gradient = l1_strength * params / np.hypot(params, smoothing)
        return loss_gradient + l2_strength * params + l1_gradient, score_hessians

    def search_line(params, step, smoothing):
        step_size = 1.0
        while step_size > 1e-30:
            gradient, _ = compute_derivatives(params + step_size * step, smoothing)
            is_past_minimum = (gradient * step).sum() > 0
            if not is_past_minimum:
                break
            step_size *= 0.7 if step_size == 1 else 0.4
        return step_size

    is_smooth = l1_ratio == 0 and loss != "crammer_singer"
    smoothing_schedule = [1] if is_smooth else 0.2 ** np.arange(16)
    params = np.zeros((design.shape[1], n_scores))
    for smoothing in smoothing_schedule:
        for _ in range(80):
            gradient, score_hessians = compute_derivatives(params, smoothing)
            hessian = np.einsum("ij,ikl,im->jkml", weighted_design, score_hessians, design, optimize=True)
            hessian = hessian.reshape(params.size, -1)
            penalty_curvature = l2_strength + l1_strength * smoothing**2 / np.hypot(params, smoothing) ** 3
            hessian += np.diag(penalty_curvature.ravel())
            inverse_scale = 1 / np.sqrt(np.maximum(np.diag(hessian), 0) + 1e-20)
            step = binary_reference.solve_newton_system(hessian, gradient.ravel(), inverse_scale, damping=1e-11)
            step = step.reshape(params.shape)
            params = params + search_line(params, step, smoothing) * step
            predicted_decrease = -(gradient * step).sum()
            if predicted_decrease < 1e-13 * smoothing * sample_weight.sum():
                break

    coef = params[:-1].T / scale
    intercept = params[-1] - coef @ center if fit_intercept else np.zeros(n_scores)
    return coef, intercept


def compute_optimum(X, y, loss, C=1.0, l1_ratio=0.0, fit_intercept=True, sample_weight=1.0):
    coef, intercept = minimize_objective(X, y, loss, C, l1_ratio, fit_intercept, sample_weight)
    return compute_objective(X, y, coef, intercept, loss, C, l1_ratio, sample_weight)
