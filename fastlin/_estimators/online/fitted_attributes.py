"""The fitted attributes and the predictor of an online classifier, derived from its `IncrementalModelState`."""

from typing import Any

from fastlin._estimators.base import MixinBase
from fastlin._estimators.online.model_state import IncrementalModelState
from fastlin._estimators.online.predictor import OnlineInputPipeline, OnlinePredictor
from fastlin._estimators.thread_safety import reads_model
from fastlin._kernels.prediction.model_lock import get_model_lock
from fastlin._optimize.online.epochs import IntervalMetrics
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._prediction.predictor import Predictor
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.caching import cached_property


class _SnapshotProperty(cached_property[Any]):
    """A cached property that is computed and stored under the model's lock, so that no update comes between the two."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        with get_model_lock(model).reading():
            return super().__get__(model, owner)


class OnlineAttributesMixin(MixinBase):
    """Fitted attributes that are computed on demand, so that an update does not cost a pass over all coefficients.

    Once read or assigned, `coef_` and `intercept_` are stored in the instance dictionary, and prediction uses the
    stored values. The next update copies any changes to them into the state, and then discards them.
    """

    _incremental_state: IncrementalModelState | None = None

    @_SnapshotProperty
    def coef_(self) -> Any:
        """The coefficients, of shape (n_scores, n_features). They are averaged if `average` is enabled."""
        return self._get_state_for_snapshot().compute_coef().T

    @_SnapshotProperty
    def intercept_(self) -> Floats:
        """The intercepts, of shape (n_scores,)."""
        return self._get_state_for_snapshot().compute_intercepts()

    @_SnapshotProperty
    def feature_names_in_(self) -> Array:
        """The feature names, if the model was trained on a data frame or on dicts with string keys."""
        if self._incremental_state is None or self._incremental_state.feature_indices is None:
            raise AttributeError(f"This {type(self).__name__} has seen no feature names.")
        return self._incremental_state.build_feature_names()

    @property
    @reads_model
    def history_(self) -> list[IntervalMetrics]:
        """The `rows`, `loss`, `error` and `mistakes` of each epoch of `fit`, and of intervals of the later samples."""
        return self._get_fitted_state().compute_history()

    @property
    @reads_model
    def mistakes_(self) -> list[int]:
        """The number of mistakes in each epoch of `fit`, followed by the number in all later samples, if any."""
        model_state = self._get_fitted_state()
        mistakes = [epoch["mistakes"] for epoch in model_state.epochs]
        later_counts = model_state.state.current_counts
        if later_counts.n_samples > 0:
            mistakes.append(int(later_counts.n_mistakes))
        return mistakes

    @property
    @reads_model
    def progressive_loss_(self) -> float:
        """The mean loss of all samples, each evaluated before the model first learnt from it."""
        return self._get_fitted_state().compute_progressive_metrics()["loss"]

    @property
    @reads_model
    def progressive_error_(self) -> float:
        """The error rate of all samples, each evaluated before the model first learnt from it."""
        return self._get_fitted_state().compute_progressive_metrics()["error"]

    @property
    @reads_model
    def t_(self) -> float:
        """The number of the next step: one more than the number of samples processed, over all epochs."""
        model_state = self._get_fitted_state()
        return 1 + sum(epoch["rows"] for epoch in model_state.epochs) + model_state.state.current_counts.n_samples

    def _is_stored(self, name: str) -> bool:
        """Return whether an attribute is in the instance dictionary. `hasattr` would compute a lazy attribute."""
        return name in vars(self)

    def _get_stored(self, name: str) -> Any:
        """Return an attribute from the instance dictionary, or None, without computing it."""
        return vars(self).get(name)

    def _store_attributes(self, **attributes: Any) -> None:
        """Assign attributes without `__setattr__`, which treats an assignment as a change by the user."""
        vars(self).update(attributes)

    def _get_fitted_state(self) -> IncrementalModelState:
        self._check_is_fitted()
        if self._incremental_state is None:
            raise AttributeError(f"This {type(self).__name__} has a coef_ that was assigned, but has not been trained.")
        return self._incremental_state

    def _get_state_for_snapshot(self) -> IncrementalModelState:
        """Return the state, and disable the fast path of `learn_one`, since the user may edit the snapshot in place."""
        model_state = self._get_fitted_state()
        get_model_lock(self).compiled_update = None
        return model_state

    def _get_scorer_dependencies(self) -> list[tuple[dict[str, Any], str]]:
        dependencies = [*super()._get_scorer_dependencies(), (vars(self), "_incremental_state")]
        if self._incremental_state is not None:
            dependencies += self._incremental_state.get_scorer_dependencies()
        return dependencies

    def _build_input_pipeline(self) -> InputPipeline:
        if self._incremental_state is None:
            return super()._build_input_pipeline()
        return OnlineInputPipeline(
            type(self).__name__,
            self._incremental_state,
            self._get_stored("feature_names_in_"),
            self._get_stored("preprocessor_"),
            self.n_jobs,
        )

    def _build_decision_rule(self) -> DecisionRule:
        return super()._build_decision_rule()._replace(scheme="binary" if len(self.classes_) == 2 else "ovr")

    def _build_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> Predictor:
        model_state = self._incremental_state
        if model_state is None:
            return super()._build_predictor(pipeline, rule)
        if self._is_stored("coef_"):  # the compiled scorer then also needs the intercepts as an array
            return OnlinePredictor(pipeline, rule, self.coef_, self.intercept_, model_state)
        return OnlinePredictor(pipeline, rule, None, self._get_stored("intercept_"), model_state)

    def __sklearn_is_fitted__(self) -> bool:
        return self._incremental_state is not None or self._is_stored("coef_")
