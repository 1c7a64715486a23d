"""The `DualPoint` of partitioned data. It stores only its steps, which each task repeats on its partition."""

import numpy as np

from fastlin._optimize.datafits import partition_tasks
from fastlin._optimize.datafits.base import Datafit, DualPoint, DualSums
from fastlin._optimize.datafits.partition_tasks import DualSpec, HessianSpec
from fastlin._utils.arrays import Floats


class PartitionedDualPoint(DualPoint):
    """One round after a move gives the sums and the term norms.

    A point on all rows supports `compute_sums`, and one on the rows of a Hessian supports `compute_changes`.
    """

    def __init__(self, datafit: Datafit, spec: DualSpec) -> None:
        self._datafit = datafit
        self._spec = spec
        self._summary: tuple[DualSums, Floats] | None = None

    def move(self, step: Floats) -> None:
        self._spec = self._spec._replace(steps=(*self._spec.steps, step))
        self._summary = None

    def update_hessian_weights(self) -> HessianSpec:
        hessian_spec = HessianSpec(self._spec.coef, duals=self._spec)
        self._spec = self._spec._replace(steps=(*self._spec.steps, None))
        return hessian_spec

    def compute_sums(self) -> DualSums:
        assert self._spec.sample is None
        return self._get_summary()[0]

    def compute_changes(self) -> DualSums:
        assert self._spec.sample is not None
        return self._get_summary()[0]

    def compute_term_norms(self) -> Floats:
        return self._get_summary()[1]

    def _get_summary(self) -> tuple[DualSums, Floats]:
        if self._summary is None:
            result = self._datafit.map_reduce(partition_tasks.summarize_dual_point, self._spec)
            if result is None:  # no row has a non-zero Hessian weight
                zeros = np.zeros_like(self._spec.coef)
                self._summary = (DualSums(0.0, zeros), zeros)
            else:
                conjugate, dual_sum, term_norms = result
                self._summary = (DualSums(conjugate, dual_sum), term_norms.norms)
        return self._summary
