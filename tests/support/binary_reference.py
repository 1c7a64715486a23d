"""NumPy reference implementations of the binary losses, the L2-regularised objective and its minimum."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

# Each loss is a function of the margin, (2 * y - 1) * score.
LOSSES = {
    "log_loss": lambda margin: np.logaddexp(0, -margin),
    "hinge": lambda margin: np.maximum(0, 1 - margin),
    "squared_hinge": lambda margin: np.maximum(0, 1 - margin) ** 2,
    "modified_huber": lambda margin: np.where(margin < -1, -4 * margin, np.clip(1 - margin, 0, 2) ** 2),
}
# The first and second derivatives of the smooth losses with respect to the margin.
DERIVATIVES = {
    "log_loss": lambda margin: (-expit(-margin), expit(margin) * expit(-margin)),
    "squared_hinge": lambda margin: (-2 * np.maximum(0, 1 - margin), 2.0 * (margin < 1)),
    "modified_huber": lambda margin: (-2 * np.clip(1 - margin, 0, 2), 2.0 * (np.abs(margin) < 1)),
}


def compute_objective(X, y, coef, intercept, loss="log_loss", C=1.0, sample_weight=1.0):
    coef = np.ravel(coef)
    margins = (2 * y - 1) * (X @ coef + intercept)
    total_loss = (sample_weight * LOSSES[loss](margins)).sum()
    if np.isinf(C):
        return total_loss
    return coef @ coef / 2 + C * total_loss


def compute_model_objective(model, X, y, sample_weight=1.0):
    return compute_objective(X, y, model.coef_, model.intercept_, model.loss, model.C, sample_weight)


def standardize_columns(X, fit_intercept):
    """Return the standardised dense X with an intercept column appended, and the column centres and scales."""
    center = np.median(X, axis=0) if fit_intercept else np.zeros(X.shape[1])
    scale = np.abs(X - center).mean(axis=0)
    scale[scale == 0] = 1
    intercept_column = np.full(len(X), float(fit_intercept))
    return np.c_[(X - center) / scale, intercept_column], center, scale


def solve_newton_system(hessian, gradient, inverse_scale, damping):
    """Return the Newton step, solving with diagonal scaling `inverse_scale` and `damping` added to the diagonal."""
    scaled_hessian = hessian * inverse_scale * inverse_scale[:, None] + damping * np.eye(len(gradient))
    return -inverse_scale * np.linalg.solve(scaled_hessian, inverse_scale * gradient)


def _make_smoothed_hinge_derivatives(smoothing):
    def compute_derivatives(margin):
        sigmoid = expit((1 - margin) / smoothing)
        return -sigmoid, sigmoid * expit((margin - 1) / smoothing) / smoothing

    return compute_derivatives


def minimize_objective(X, y, loss="log_loss", C=1.0, fit_intercept=True, sample_weight=1.0):
    """Return (coef, intercept) by Newton's method on standardised columns, with a backtracking line search.

    The hinge loss is minimised through a sequence of softplus approximations with decreasing smoothing.
    """
    X = X.toarray() if sp.issparse(X) else np.asarray(X, dtype=float)
    design, center, scale = standardize_columns(X, fit_intercept)
    signed_design = design * (2 * y - 1)[:, None]
    l2_strength = np.append(1 / (C * scale**2), 0)
    if loss == "hinge":
        derivative_functions = [_make_smoothed_hinge_derivatives(0.2**exponent) for exponent in range(17)]
    else:
        derivative_functions = [DERIVATIVES[loss]]

    params = np.zeros(signed_design.shape[1])
    for compute_derivatives in derivative_functions:
        for _ in range(300):
            margins = signed_design @ params
            first_derivative, second_derivative = compute_derivatives(margins)
            gradient = l2_strength * params + signed_design.T @ (sample_weight * first_derivative)
            hessian = np.diag(l2_strength) + (signed_design.T * (sample_weight * second_derivative)) @ signed_design
            inverse_scale = 1 / np.sqrt(np.diag(hessian) + 1e-30)
            step = solve_newton_system(hessian, gradient, inverse_scale, damping=1e-13)

            # Halve the step size until the directional derivative is non-positive.
            margin_step = signed_design @ step
            step_size = 1.0
            for _ in range(200):
                trial_derivative, _ = compute_derivatives(margins + step_size * margin_step)
                penalty_slope = l2_strength * (params + step_size * step) @ step
                loss_slope = sample_weight * trial_derivative @ margin_step
                if penalty_slope + loss_slope <= 0:
                    break
                step_size /= 2
            else:
                step_size = 0.0
            params = params + step_size * step

            predicted_decrease = -gradient @ step * max(step_size, 1e-3)
            objective_scale = l2_strength @ params**2 + (sample_weight * LOSSES[loss](margins)).sum()
            if predicted_decrease < 1e-17 * objective_scale:
                break

    coef = params[:-1] / scale
    intercept = params[-1] - center @ coef if fit_intercept else 0.0
    return coef, intercept


def compute_optimum(X, y, loss="log_loss", C=1.0, fit_intercept=True, sample_weight=1.0):
    coef, intercept = minimize_objective(X, y, loss, C, fit_intercept, sample_weight)
    return compute_objective(X, y, coef, intercept, loss, C, sample_weight)
