"""The base class of LDA and Fisher's discriminant."""

from typing import Any

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.capabilities import Capabilities
from fastlin._estimators.generative.base import GenerativeMixin
from fastlin._estimators.generative.constants import TINY
from fastlin._estimators.generative.gaussian_predictors import GaussianMarginalizer
from fastlin._estimators.generative.gaussians import GaussianModel
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._estimators.thread_safety import reads_model
from fastlin._estimators.transformer import TransformerMixin
from fastlin._utils import validation
from fastlin._utils.arrays import Floats


class DiscriminantAnalysis(GenerativeMixin, TransformerMixin, BaseLinearClassifier):
    """A classifier and projection that are derived from the class means and the within-class covariance."""

    __slots__ = ("_marginalizer",)  # a cache, like `_predictor`

    capabilities = Capabilities(allow_nan=True)

    n_components: int | None
    shrinkage: float | str | None
    store_covariance: bool
    tol: float

    scalings_: Floats
    means_: Floats
    xbar_: Floats
    priors_: Floats
    explained_variance_ratio_: Floats
    shrinkage_: Floats
    _gaussian_model: GaussianModel
    _marginalizer: GaussianMarginalizer

    @reads_model
    def transform(self, X: Any) -> Any:
        """Project the samples onto the first `n_components` discriminant directions.

        A missing value is replaced by its expectation, given the observed values of the sample.

        Returns
        -------
        array of shape (n_samples, n_components), or the data frame that `set_output` selects
        """
        matrix = self.get_predictor().pipeline.transform(X)
        directions = np.ascontiguousarray(self.scalings_[:, : self._n_outputs])
        offsets = -self._projection_origin @ directions
        projection = self._get_marginalizer().project(matrix, get_column_names(X), directions, offsets)
        return self._wrap_output(projection, X)

    @property
    def _has_distributions(self) -> bool:
        return hasattr(self, "_gaussian_model")

    @property
    def _projection_origin(self) -> Floats:
        """The point that `transform` maps to zero."""
        return self._gaussian_model.center

    def _validate_n_components(self, batch: TrainingBatch) -> int:
        max_components = min(batch.X.n_features, len(batch.classes) - 1)
        if self.n_components is None:
            return max_components
        if validation.check_integer("n_components", self.n_components, 1) > max_components:
            raise ValueError(
                f"n_components cannot be larger than min(n_features, n_classes - 1), which is {max_components}."
            )
        return self.n_components

    def _set_gaussian_model(self, model: GaussianModel, n_components: int) -> None:
        ratios = model.discriminant.ratios
        self._gaussian_model = model
        self._n_outputs = n_components
        self.means_ = model.scatter.means
        self.xbar_ = model.center
        self.priors_ = model.priors
        self.scalings_ = model.discriminant.directions
        self.explained_variance_ratio_ = ratios[:n_components] / max(ratios.sum(), TINY)
        self.shrinkage_ = model.shrinkages

    def _discard_caches(self) -> None:
        super()._discard_caches()
        if hasattr(self, "_marginalizer"):
            del self._marginalizer

    def _get_typical_samples(self) -> Floats:
        return self.means_

    def _get_marginalizer(self) -> GaussianMarginalizer:
        marginalizer: GaussianMarginalizer | None = getattr(self, "_marginalizer", None)
        if marginalizer is None:
            marginalizer = self._marginalizer = GaussianMarginalizer(self._gaussian_model)
        return marginalizer
