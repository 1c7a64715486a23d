"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952), for one right-hand side or several."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from fastlin._parallel.executor import raise_if_cancelled
from fastlin._utils import linalg
from fastlin._utils.arrays import Floats, Mask

CGStatus = Literal["converged", "truncated", "zero_curvature", "max_iter"]


class CGResult(NamedTuple):
    solution: Floats
    status: CGStatus
    zero_curvature_direction: Floats | None  # the last search direction, if that is the status
    relative_residual: float  # in the norm of the preconditioner; the maximum over the right-hand sides


def solve_conjugate_gradient(
    matvec: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    residual: Floats,
    *,
    squared_rtol: float,
    max_iter: int,
    min_curvature: float = 0.0,
    forcing: float = 0.0,
) -> CGResult:
    """Solve `A x = b` for a symmetric positive semi-definite A, starting from x = 0.

    Parameters
    ----------
    matvec, precondition : callable
        Return a new array with the product of A, or of an approximation M of its inverse, and their argument.
    residual : ndarray of shape (n,) or (n, n_systems)
        The contiguous right-hand side b, which is overwritten. Columns are solved independently, in the same products.
    squared_rtol : float
        A system has converged when its residual r satisfies `r' M r <= squared_rtol * b' M b`.
    max_iter : int
        The maximum number of calls of `matvec`.
    min_curvature : float
        A system is stopped, and its residual counts as zero, at a direction d with `d' A d <= min_curvature * r' M r`.
    forcing : float
        If positive, truncate when an iteration decreases the quadratic by less than `forcing` times the mean decrease
        per iteration (Nash and Sofer 1990). Requires a one-dimensional `residual`.
    """
    ops: Any = _VectorOperations if residual.ndim == 1 else _ColumnOperations
    axpy = linalg.blas.daxpy if residual.ndim == 1 else _axpy_by_column
    solution = np.zeros_like(residual)
    direction = precondition(residual)
    squared_norm = initial_squared_norm = ops.dot(residual, direction)
    total_decrease = 0.0
    status: CGStatus = "max_iter"
    for iteration in range(1, max_iter + 1):
        raise_if_cancelled()
        is_active = squared_norm > squared_rtol * initial_squared_norm
        if not ops.any(is_active):
            status = "converged"
            break
        product = matvec(direction)
        curvature = ops.dot(direction, product)
        is_active = is_active & (curvature > min_curvature * squared_norm)
        if not ops.any(is_active):
            squared_norm = 0.0
            status = "zero_curvature"
            break

        step_length = ops.divide(squared_norm, curvature, is_active)
        axpy(direction, solution, a=step_length)
        axpy(product, residual, a=-step_length)
        del product  # lowers the peak memory by one array
        if forcing:
            decrease = squared_norm * squared_norm / curvature
            total_decrease += decrease
            if iteration * decrease < forcing * total_decrease:
                status = "truncated"
                break

        next_direction = precondition(residual)
        next_squared_norm = ops.select(is_active, ops.dot(residual, next_direction))
        direction = axpy(direction, next_direction, a=ops.divide(next_squared_norm, squared_norm, is_active))
        squared_norm = next_squared_norm
    relative_residual = math.sqrt(ops.compute_max_ratio(squared_norm, initial_squared_norm))
    return CGResult(solution, status, direction if status == "zero_curvature" else None, relative_residual)


def _axpy_by_column(x: Floats, y: Floats, a: Floats) -> Floats:
    """Add `a * x` to `y` in place like BLAS's daxpy, with one entry of `a` for each column."""
    y += a * x
    return y


class _VectorOperations:
    """The arithmetic for one system, on Python floats. The loop has ended before a mask can be false."""

    any = bool

    @staticmethod
    def dot(x: Floats, y: Floats) -> float:
        return float(x.dot(y))

    @staticmethod
    def divide(numerator: float, denominator: float, mask: bool) -> float:
        return numerator / denominator

    @staticmethod
    def select(mask: bool, value: float) -> float:
        return value

    @staticmethod
    def compute_max_ratio(numerator: float, denominator: float) -> float:
        return max(numerator / max(denominator, 1e-300), 0.0)


class _ColumnOperations:
    """The arithmetic for several systems, with one scalar for each column. Results are zero where `mask` is false."""

    any = staticmethod(np.any)

    @staticmethod
    def dot(x: Floats, y: Floats) -> Any:
        return np.einsum("jk,jk->k", x, y)

    @staticmethod
    def divide(numerator: Floats, denominator: Floats, mask: Mask) -> Floats:
        return np.divide(numerator, denominator, out=np.zeros(len(mask)), where=mask)

    @staticmethod
    def select(mask: Mask, values: Floats) -> Floats:
        return np.where(mask, values, 0.0)

    @staticmethod
    def compute_max_ratio(numerator: Floats, denominator: Floats) -> float:
        return float((numerator / np.maximum(denominator, 1e-300)).max(initial=0))
