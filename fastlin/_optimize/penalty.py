"""The elastic net penalty.

No other module reads its strengths directly. Hessians and compiled subproblems that contain penalty terms receive the
strengths through `get_hessian_diagonal`, `expand_l1`, `gather_strengths` and `get_uniform_strengths`.
"""

import math
from typing import TypeAlias

import numpy as np

from fastlin._kernels.batch import primal
from fastlin._optimize.line_search import LineFunction
from fastlin._utils.arrays import Floats, Indices, Mask

Strength: TypeAlias = float | Floats


class Penalty:
    """The function `sum_jk (l1_j * |w_jk| + l2_j * w_jk^2 / 2)` over features j and scores k.

    Intercepts are never penalised. The methods take flat vectors that end with `n_scores` intercepts.

    Parameters
    ----------
    l1, l2 : float or ndarray of shape (n_features,)
        A non-negative strength for all features, or a positive strength for each. A zero inside an array raises
        `ValueError`, because the dual bound would need an equality constraint for each unpenalised feature.

    Attributes
    ----------
    has_l1, has_l2 : bool
        Whether the term is present.
    is_zero : bool
        Whether both terms are absent.
    is_uniform : bool
        Whether both strengths are scalars, in which case the compiled kernels are used.
    is_unit_l2 : bool
        Whether the penalty is exactly `|w|^2 / 2`.
    """

    def __init__(self, l1: Strength = 0.0, l2: Strength = 0.0) -> None:
        self.l1 = _validate_strength("l1", l1)
        self.l2 = _validate_strength("l2", l2)
        self.has_l1 = isinstance(self.l1, np.ndarray) or self.l1 > 0
        self.has_l2 = isinstance(self.l2, np.ndarray) or self.l2 > 0
        self.is_zero = not (self.has_l1 or self.has_l2)
        self.is_uniform = isinstance(self.l1, float) and isinstance(self.l2, float)
        self.is_unit_l2 = self.is_uniform and self.l1 == 0 and self.l2 == 1

    def check_n_features(self, n_features: int) -> None:
        """Raise `ValueError` if an array of strengths does not have length `n_features`."""
        for name, strength in (("l1", self.l1), ("l2", self.l2)):
            if isinstance(strength, np.ndarray) and len(strength) != n_features:
                raise ValueError(f"{name} has {len(strength)} values, but X has {n_features} features.")

    def take_features(self, indices: Indices | slice) -> "Penalty":
        """Return the penalty of the columns `X[:, indices]`."""
        if self.is_uniform:
            return self
        return Penalty(_take(self.l1, indices), _take(self.l2, indices))

    def scale_features(self, scales: Floats) -> "Penalty":
        """Return the function `w -> penalty(scales * w)`, for positive `scales` of shape (n_features,)."""
        return Penalty(self.l1 * scales if self.has_l1 else 0.0, self.l2 * scales**2 if self.has_l2 else 0.0)

    def compute_value(self, coef: Floats, n_scores: int) -> float:
        """Return the penalty at `coef`, of shape ((n_features + 1) * n_scores,)."""
        if isinstance(self.l1, float) and isinstance(self.l2, float):
            return primal.compute_penalty(self.l2, self.l1, n_scores, coef)
        weights = _get_weight_matrix(coef, n_scores)
        return _sum_scaled(self.l2, np.square(weights)) / 2 + _sum_scaled(self.l1, np.abs(weights))

    def add_l2_gradient(self, coef: Floats, out: Floats, n_scores: int, fit_intercept: bool) -> None:
        """Add `l2 * w` to `out`, and set the intercepts' entries of `out` to zero unless `fit_intercept` is true.

        The L2 term is quadratic, so this also completes a Hessian-vector product of the loss.
        """
        if isinstance(self.l2, float):
            primal.add_l2_gradient(self.l2, fit_intercept, n_scores, coef, out)
            return
        out[:-n_scores] += (self.l2[:, None] * _get_weight_matrix(coef, n_scores)).ravel()
        if not fit_intercept:
            out[-n_scores:] = 0

    def get_hessian_diagonal(self) -> Strength:
        """Return the second derivative in each feature's coefficients, which broadcasts to shape (n_features,)."""
        return self.l2

    def get_uniform_strengths(self) -> tuple[float, float]:
        """Return `(l1, l2)` for a kernel that takes scalars. Requires `is_uniform`."""
        assert isinstance(self.l1, float) and isinstance(self.l2, float)
        return self.l1, self.l2

    def expand_l1(self, n_features: int, n_scores: int) -> Floats:
        """Return the L1 strength of every entry of `coef`, with zeros for the intercepts."""
        strengths = np.zeros((n_features + 1, n_scores))
        strengths[:-1] = _as_column(self.l1)
        return strengths.reshape(-1)

    def gather_strengths(self, feature_indices: Indices, n_features: int) -> tuple[Floats, Floats]:
        """Return the L1 and L2 strengths at `feature_indices`, where index `n_features` is the intercept."""
        is_penalized = feature_indices < n_features
        valid_indices = np.minimum(feature_indices, n_features - 1)
        l1_strengths = np.where(is_penalized, _take(self.l1, valid_indices), 0.0)
        l2_strengths = np.where(is_penalized, _take(self.l2, valid_indices), 0.0)
        return l1_strengths, l2_strengths

    def compute_l1_decrease(self, coef: Floats, step: Floats, n_scores: int) -> float:
        """Return the L1 term at `coef` minus the L1 term at `coef + step`."""
        weights = coef[:-n_scores]
        decreases = np.abs(weights) - np.abs(weights + step[:-n_scores])
        return _sum_scaled(self.l1, decreases.reshape(-1, n_scores))

    def compute_l1_slope(self, coef: Floats, step: Floats, n_scores: int) -> float:
        """Return the derivative of the L1 term along `step`, taking sign(0) = 0."""
        signs = np.sign(coef[:-n_scores])
        if isinstance(self.l1, float):
            return self.l1 * float(signs @ step[:-n_scores])
        return _sum_scaled(self.l1, (signs * step[:-n_scores]).reshape(-1, n_scores))

    def restrict_to_line(self, coef: Floats, step: Floats, constant: float) -> LineFunction:
        """Return the function `t -> constant + penalty(coef + t * step)` of a model with one score."""
        initial_value = self.compute_value(coef, 1) + constant
        if isinstance(self.l2, float):
            l2_slope, curvature = primal.compute_l2_line_terms(self.l2, coef, step)
        else:
            scaled_step = self.l2 * step[:-1]
            l2_slope = float(scaled_step @ coef[:-1])
            curvature = float(scaled_step @ step[:-1])

        def evaluate_l2(t: float) -> tuple[float, float, float]:
            return initial_value + t * (l2_slope + t * curvature / 2), l2_slope + t * curvature, curvature

        if not self.has_l1:
            return evaluate_l2

        changed = np.flatnonzero(step[:-1])
        weights = coef[changed]
        direction = step[changed]
        l1 = _take(self.l1, changed)
        if isinstance(l1, np.ndarray):  # l1 * |w| = |l1 * w|, since l1 > 0
            weights *= l1
            direction *= l1
        l1_factor = l1 if isinstance(l1, float) else 1.0

        def evaluate_elastic_net(t: float) -> tuple[float, float, float]:
            value, slope, _ = evaluate_l2(t)
            moved = weights + t * direction
            value += l1_factor * float((np.abs(moved) - np.abs(weights)).sum())
            slope += l1_factor * float(np.sign(moved) @ direction)
            return value, slope, curvature

        return evaluate_elastic_net

    def apply_l1_prox(self, coef: Floats, step_size: float, n_scores: int) -> None:
        """Soft-threshold the contiguous array `coef` in place by `step_size * l1`."""
        weights = _get_weight_matrix(coef, n_scores)
        thresholds = step_size * _as_column(self.l1)
        weights -= np.clip(weights, -thresholds, thresholds)

    def compute_conjugate(self, dual_sum: Floats, n_scores: int, tolerance: Strength = 0.0) -> float:
        """Return the convex conjugate `sum_jk max(|u_jk| - l1_j, 0)^2 / (2 * l2_j)` at `u = dual_sum`.

        Without an L2 term it is zero where all `|u_jk| <= l1_j`, and infinite elsewhere. `tolerance`, a scalar or an
        array of shape (n_features,), is added to a non-zero `l1` to allow for rounding errors in `dual_sum`.
        """
        if self.has_l2 and not self.has_l1:
            if isinstance(self.l2, float):
                return primal.compute_penalty(1 / self.l2, 0, n_scores, dual_sum)
            return _sum_scaled(1 / self.l2, np.square(_get_weight_matrix(dual_sum, n_scores))) / 2
        excess = self._compute_l1_excess(dual_sum, n_scores, tolerance)
        if not self.has_l2:
            return math.inf if (excess > 0).any() else 0.0
        if isinstance(self.l2, float):
            positive_excess = excess[excess > 0]
            return float(positive_excess @ positive_excess) / (2 * self.l2)
        return _sum_scaled(1 / self.l2, np.square(np.maximum(excess, 0))) / 2

    def compute_dual_scaling(self, dual_sum: Floats, n_scores: int, tolerance: Strength = 0.0) -> float:
        """Return the smallest `s >= 1` such that the conjugate at `dual_sum / s` is zero. Requires `has_l1`."""
        excess = self._compute_l1_excess(dual_sum, n_scores, tolerance)
        if isinstance(self.l1, float):
            return 1 + float(excess[excess > 0].max(initial=0)) / self.l1
        return 1 + float((excess / self.l1[:, None]).max(initial=0))

    def project_onto_subdifferential(self, coef: Floats, vector: Floats, n_scores: int) -> Floats:
        """Return the subgradient of the penalty at `coef` closest to `vector`, with zeros for the intercepts."""
        subgradient = np.zeros_like(coef)
        weights = _get_weight_matrix(coef, n_scores)
        weight_subgradient = _get_weight_matrix(subgradient, n_scores)
        if self.has_l1:
            l1 = _as_column(self.l1)
            clipped = np.clip(_get_weight_matrix(vector, n_scores), -l1, l1)
            weight_subgradient += np.where(weights == 0, clipped, l1 * np.sign(weights))
        weight_subgradient += _as_column(self.l2) * weights
        return subgradient

    def find_large_gradients(self, gradient: Floats, n_scores: int, fraction: float = 1.0) -> Mask:
        """Return the flat mask of `|gradient| > fraction * l1`, without entries for the intercepts."""
        magnitudes = np.abs(_get_weight_matrix(gradient, n_scores))
        return (magnitudes > fraction * _as_column(self.l1)).reshape(-1)

    def compute_gradient_priority(self, gradient: Floats, indices: Indices, n_scores: int) -> Floats:
        """Return values proportional to `|gradient| / l1` at the flat `indices`, to rank coefficients that are zero."""
        magnitudes: Floats = np.abs(gradient[indices])
        if isinstance(self.l1, float):
            return magnitudes
        return magnitudes / self.l1[indices // n_scores]

    def compute_kkt_violation(self, weights: Floats, gradient: Floats, feature_indices: Indices) -> Floats:
        """Return the distance of `-gradient` from the subdifferential of the L1 term, for selected coefficients.

        The three arguments have one entry for each coefficient. `gradient` includes the L2 term.
        """
        l1 = _take(self.l1, feature_indices)
        residuals = np.abs(gradient + l1 * np.sign(weights))
        return np.asarray(np.maximum(residuals - np.where(weights == 0, l1, 0.0), 0))

    def choose_orthant(self, coef: Floats, gradient: Floats, n_scores: int) -> tuple[Indices, Floats, Floats]:
        """Return the orthant of steepest descent from `coef`. `gradient` includes the L2 term. Requires `has_l1`.

        Returns
        -------
        free : ndarray of shape (n_free,)
            The indices of the intercepts, and of the coefficients that are non-zero or have `|gradient| > l1`.
        signs : ndarray of shape (n_free,)
            Their signs in the orthant, with 0 for the intercepts.
        pseudo_gradient : ndarray of shape (n_free,)
            The objective's gradient within the orthant, `gradient + l1 * signs`.
        """
        l1_strengths = self.expand_l1(len(coef) // n_scores - 1, n_scores)
        is_intercept = l1_strengths == 0
        free = np.flatnonzero((coef != 0) | (np.abs(gradient) > l1_strengths) | is_intercept)
        signs = np.where(coef[free] != 0, np.sign(coef[free]), -np.sign(gradient[free]))
        signs[is_intercept[free]] = 0
        return free, signs, gradient[free] + l1_strengths[free] * signs

    def recenter_class_weights(self, coef: Floats, step: Floats, n_scores: int) -> None:
        """Modify `step` in place so that each feature's class weights get the common shift with the lowest penalty.

        A multiclass loss is invariant under such a shift, so its quadratic model cannot determine the shift.
        """
        if n_scores == 1:
            return
        weights = _get_weight_matrix(coef, n_scores)
        changes = _get_weight_matrix(step, n_scores)
        features = np.flatnonzero(weights.any(axis=1) | changes.any(axis=1))
        new_weights = weights[features] + changes[features]
        if self.has_l2:
            # The minimiser is the median of the weights and of the stationary points of the quadratic pieces.
            l1 = _as_column(_take(self.l1, features))
            l2 = _as_column(_take(self.l2, features))
            stationary_points = new_weights.mean(axis=1, keepdims=True) + np.linspace(-1, 1, n_scores + 1) * l1 / l2
            shifts = np.median(np.hstack([new_weights, stationary_points]), axis=1)
        else:
            # Every median is a minimiser. Take the one closest to zero.
            sorted_weights = np.sort(new_weights, axis=1)
            shifts = np.clip(0, sorted_weights[:, (n_scores - 1) // 2], sorted_weights[:, n_scores // 2])
        changes[features] = new_weights - shifts[:, None] - weights[features]

    def _compute_l1_excess(self, dual_sum: Floats, n_scores: int, tolerance: Strength) -> Floats:
        return np.abs(_get_weight_matrix(dual_sum, n_scores)) - _as_column(self.l1 + tolerance)


def _validate_strength(name: str, strength: Strength) -> Strength:
    if not isinstance(strength, np.ndarray):
        if not 0 <= strength < math.inf:
            raise ValueError(f"{name} must be finite and non-negative; got {strength}.")
        return float(strength)
    values = np.array(strength, dtype=np.float64)
    if values.ndim != 1:
        raise ValueError(f"{name} must be a scalar or have shape (n_features,); got shape {values.shape}.")
    invalid_indices = np.flatnonzero(~(np.isfinite(values) & (values > 0)))
    if len(invalid_indices):
        index = invalid_indices[0]
        raise ValueError(f"Per-feature strengths must be finite and positive; got {name}[{index}] = {values[index]}.")
    return values


def _get_weight_matrix(vector: Floats, n_scores: int) -> Floats:
    """Return a view of shape (n_features, n_scores), without the intercepts."""
    return vector[:-n_scores].reshape(-1, n_scores)


def _take(strength: Strength, indices: Indices | slice) -> Strength:
    return strength[indices] if isinstance(strength, np.ndarray) else strength


def _as_column(strength: Strength) -> Strength:
    return strength[:, None] if isinstance(strength, np.ndarray) else strength


def _sum_scaled(strength: Strength, terms: Floats) -> float:
    """Return `sum_jk strength_j * terms_jk`."""
    if isinstance(strength, np.ndarray):
        return float(strength @ terms.sum(axis=1))
    return strength * float(terms.sum())


NO_PENALTY = Penalty()
UNIT_L2_PENALTY = Penalty(l2=1.0)
