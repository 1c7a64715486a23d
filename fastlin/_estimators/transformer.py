"""scikit-learn's transformer protocol, for the classifiers that project samples onto discriminant directions."""

from typing import Any, Self

import numpy as np

from fastlin._data.adapters import frames
from fastlin._estimators.base import MixinBase
from fastlin._estimators.thread_safety import reads_model, writes_model
from fastlin._utils import validation
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.sklearn_compat import OUTPUT_CONTAINERS, get_output_container


class TransformerMixin(MixinBase):
    """Adds `fit_transform`, `get_feature_names_out` and `set_output`. The class implements `fit` and `transform`."""

    _n_outputs: int
    _sklearn_output_config: dict[str, str | None]  # scikit-learn's `clone` copies the attribute of this name

    @writes_model
    def fit_transform(self, X: Any, y: Any, **fit_arguments: Any) -> Any:
        """Fit the model to `X` and `y`, and return the projection of `X`."""
        return self.fit(X, y, **fit_arguments).transform(X)  # type: ignore[attr-defined]

    @reads_model
    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of `transform`. `input_features` is only validated against the fit."""
        self._check_is_fitted()
        if input_features is not None:
            if not np.array_equal(input_features, getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to the {self.n_features_in_} features.")
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self._n_outputs)], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the result type of `transform`: "pandas", "polars", or "default" for an array. None changes nothing."""
        if validation.check_choice("transform", transform, (*OUTPUT_CONTAINERS, None)) is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def _wrap_output(self, projection: Floats, X: Any) -> Any:
        """Return the `projection` of `X` in the container that `set_output` or scikit-learn's configuration selects."""
        container = get_output_container(getattr(self, "_sklearn_output_config", {}))
        if container == "default":
            return projection
        return frames.build_frame(container, projection, self.get_feature_names_out(), index_source=X)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags
