"""The predictor and the input pipeline of online models, which read the state that training updates."""

from typing import Any

from fastlin._data.matrix import DesignMatrix
from fastlin._data.records import UnknownFeaturePolicy
from fastlin._estimators.online.model_state import IncrementalModelState
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline, Preprocessor
from fastlin._prediction.linear import LinearPredictor
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.caching import cached_property


class OnlinePredictor(LinearPredictor):
    """Computes the scores from `model_state`, at a cost that does not depend on the number of features of the model.

    `coef` and `intercept` are None unless the user has read or assigned the attribute since the last update. The user
    may then have modified the array, so it takes precedence over `model_state`.
    """

    def __init__(
        self, pipeline: InputPipeline, rule: DecisionRule, coef: Any, intercept: Any, model_state: IncrementalModelState
    ) -> None:
        super().__init__(pipeline, rule, coef, intercept)
        self.model_state = model_state

    def get_dense_coef(self) -> Array:
        return self.model_state.compute_coef().T if self.coef is None else super().get_dense_coef()

    def get_intercept(self) -> Floats:
        return self.model_state.compute_intercepts() if self.intercept is None else super().get_intercept()

    def get_class_contrasts(self) -> Any:
        return self.get_dense_coef() if self.coef is None else self.coef

    def _get_coef_for(self, X: DesignMatrix) -> Any:
        if self.coef is None:
            return self.model_state.compute_coef_for_rows(X).T
        if X.n_features == self.model_state.n_features:
            return self.coef
        return self.model_state.pad_coef(self.get_dense_coef().T, X.n_features).T

    def _get_compiled_coef(self) -> Any:
        if self.coef is not None:
            return super()._get_compiled_coef()
        state = self.model_state.state
        return state.learner if state.n_scores == self.n_scores else None  # they differ if `classes_` was modified


class OnlineInputPipeline(InputPipeline):
    """The input of a model that may still add features, and then also accepts those that it has not seen yet.

    If `feature_names` is None, the names are taken from `model_state` when they are first needed.
    """

    def __init__(
        self,
        model_name: str,
        model_state: IncrementalModelState,
        feature_names: Array | None,
        preprocessor: Preprocessor | None,
        n_jobs: int | None,
    ) -> None:
        super().__init__(model_name, model_state.n_features, feature_names, preprocessor, n_jobs)
        self.model_state = model_state

    @cached_property
    def feature_names(self) -> Array | None:
        if self._feature_names is None and self.model_state.feature_indices is not None:
            return self.model_state.build_feature_names()
        return self._feature_names

    @property
    def feature_indices(self) -> dict[str, int] | None:
        return self.model_state.feature_indices

    @property
    def unknown_features(self) -> UnknownFeaturePolicy:
        if not self.model_state.accepts_new_features:
            return "raise"
        # Winnow1 and Winnow2 give an unseen feature the coefficient 1, so it contributes to the score.
        return "pool" if self.model_state.state.config.positive_only else "ignore"

    def is_equivalent(self, other: InputPipeline) -> bool:
        same_state = isinstance(other, OnlineInputPipeline) and other.model_state is self.model_state
        return same_state and super().is_equivalent(other)

    def check_n_features(self, n_features: int) -> None:
        if not self.model_state.can_grow_to(n_features):
            super().check_n_features(n_features)
