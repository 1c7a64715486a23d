"""The methods of the classifiers that are support vector machines if their loss is a hinge loss."""

from typing import Any

import numpy as np

from fastlin._data.dataset import Dataset
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._estimators.base import BaseLinearClassifier, MixinBase
from fastlin._estimators.thread_safety import reads_model
from fastlin._prediction.margins import compute_functional_margins, compute_margin_width
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.targets import encode_known_targets
from fastlin._utils.arrays import Indices

HINGE_LOSSES = ("hinge", "squared_hinge", "modified_huber")
# How far rounding may move the functional margin of a sample on the margin above 1.
MARGIN_TOLERANCE = 1e-9


class MarginMixin(MixinBase):
    """Adds `margin_` and `support_vectors`. The class implements `_get_loss_name`."""

    @property
    @reads_model
    def margin_(self) -> Any:
        """The margin width, `2 / |w|`: of each class against the rest, or for Crammer-Singer, of each pair."""
        self._check_has_margin()
        return compute_margin_width(self.get_predictor())

    @reads_model
    def support_vectors(self, X: Any, y: Any, sample_weight: Any = None) -> Indices:
        """Return the indices of the training samples that are on the margin, inside it or misclassified, for any class.

        Pass the data that the model was fitted to.
        """
        self._check_has_margin()
        predictor = self.get_predictor()
        matrix = predictor.pipeline.transform(X)
        targets = encode_known_targets(predictor, y, matrix.n_samples)
        sample_weight = validate_sample_weight(sample_weight, matrix.n_samples)
        refined_predictor, tolerance = self._refine_to_optimum(Dataset(matrix, targets, sample_weight))
        is_support_vector = compute_functional_margins(refined_predictor, matrix, targets) <= 1 + tolerance
        if sample_weight is not None:
            is_support_vector &= sample_weight > 0
        return np.flatnonzero(is_support_vector)

    def _check_has_margin(self) -> None:
        self._check_is_fitted()
        if not has_hinge_loss(self):
            raise AttributeError(
                f"Only a model with a hinge loss has a margin, and this {type(self).__name__} has a different loss."
            )

    def _get_loss_name(self) -> str | None:
        raise NotImplementedError

    def _refine_to_optimum(self, data: Dataset) -> tuple[Predictor, float]:
        """Return the most precise predictor available for `data`, and the tolerance of its functional margins."""
        return self.get_predictor(), MARGIN_TOLERANCE


def has_hinge_loss(model: BaseLinearClassifier) -> bool:
    """Return whether the fitted `model` is a support vector machine."""
    return isinstance(model, MarginMixin) and model._get_loss_name() in HINGE_LOSSES
