"""The base class of all classifiers: the public prediction methods, and the predictor that they delegate to."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, SupportsIndex, TypeAlias

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.device.detection import is_device_array
from fastlin._data.matrix import DesignMatrix
from fastlin._data.partitioned.base import PartitionedDataset
from fastlin._data.sources import is_out_of_core
from fastlin._estimators.capabilities import Capabilities
from fastlin._estimators.name_matching import NameMatchingPipeline
from fastlin._estimators.refitting import copy_preprocessor
from fastlin._estimators.thread_safety import reads_model, writes_model
from fastlin._kernels.prediction.decision import LABELS, LOG_PROBABILITIES, PROBABILITIES, SCORES
from fastlin._kernels.prediction.model_lock import ModelLock, get_model_lock
from fastlin._parallel.executor import Executor
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.explanation import Explanation, explain_sample
from fastlin._prediction.input_pipeline import InputPipeline, Preprocessor
from fastlin._prediction.input_precision import (
    MAX_EXACT_FLOAT32_INTEGER,
    does_rounding_change_linear_scores,
    does_rounding_change_scores,
    has_large_offset,
)
from fastlin._prediction.linear import LinearPredictor
from fastlin._prediction.metrics import compute_accuracy
from fastlin._prediction.predictor import Dependency, Predictor, is_sparse_coef
from fastlin._prediction.scheme import Scheme
from fastlin._prediction.targets import validate_test_data
from fastlin._prediction.thresholds import ThresholdCriterion, find_best_threshold
from fastlin._prediction.top_features import TopFeatures, find_top_features
from fastlin._prediction.top_k import predict_top_k
from fastlin._utils import validation
from fastlin._utils.arrays import Array, Floats
from fastlin._utils.base_estimator import BaseEstimator, ClassifierMixin
from fastlin.exceptions import NotFittedError, make_exception

UNCALIBRATED_MESSAGE = "probability=True was set after the fit. Call `fit` again."
# The attributes that describe the origin of the training data. A new fit removes them, and
# `restore_preprocessor` restores those that still apply.
SOURCE_ATTRIBUTES = ("_ignore_unknown_features", "preprocessor_", "label_spellings_", "label_column_", "n_rounds_")


class _PreprocessorAttribute:
    """The descriptor of `preprocessor_`, which stores a copy of the assigned object in the instance dictionary."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        try:
            return vars(model)["preprocessor_"]
        except KeyError:
            raise AttributeError(f"This {type(model).__name__} has no preprocessor_.") from None

    def __set__(self, model: Any, preprocessor: Preprocessor | None) -> None:
        vars(model)["preprocessor_"] = copy_preprocessor(preprocessor)

    def __delete__(self, model: Any) -> None:
        self.__get__(model)  # raises if the attribute is absent
        del vars(model)["preprocessor_"]


class BaseLinearClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose scores are `φ(X) @ coef_.T + intercept_`.

    The fitted state is in the attributes, and the behaviour is in a `Predictor` that is built from them on demand.
    A subclass implements `fit` with the decorator `fits_atomically`, and may override:

    - `capabilities`, and `_get_native_link` if it has probabilities without calibration;
    - `_get_in_memory_options`, if `fit` supports out-of-core data;
    - `_build_input_pipeline`, `_build_decision_rule` and `_build_predictor`, to compose a different predictor;
    - `_get_scorer_dependencies` and `_PREDICTOR_ATTRIBUTES`, to declare what else those are built from.
    """

    # Slots keep these out of `__dict__`, which prediction must not change, and out of copies and pickles.
    __slots__ = ("_model_lock", "_predictor")

    capabilities: ClassVar[Capabilities] = Capabilities()
    # The attributes that the predictor is built from, but that the compiled scorer does not check. They do not affect
    # its results, except for `multi_class_`, which only `fit` sets, together with `coef_`.
    _PREDICTOR_ATTRIBUTES: ClassVar[tuple[str, ...]] = ("n_jobs", "preprocessor_", "multi_class_")
    _UPDATES_IN_PLACE: ClassVar[bool] = False  # whether training modifies the arrays that a predictor reads

    threshold: float | None
    probability_threshold: float | None = None
    n_jobs: int | None

    coef_: Any  # an array, or a SciPy CSR array after `sparsify`
    intercept_: Floats
    classes_: Array
    n_features_in_: int
    feature_names_in_: Array
    multi_class_: Scheme
    sigmoid_: Floats
    preprocessor_: _PreprocessorAttribute = _PreprocessorAttribute()
    label_spellings_: dict[Any, str]  # the text of each label in the training file
    label_column_: str
    n_rounds_: int
    _requires_float64: bool = False  # whether the training data shows that float32 input would change predictions
    _sparse_labels: bool = False
    _ignore_unknown_features: bool = False
    _predictor: Predictor
    _model_lock: ModelLock  # created on first use, by `get_model_lock`

    # Prediction

    def decision_function(self, X: Any) -> Floats:
        """Return the decision scores, `X @ coef_.T + intercept_`.

        The shape is (n_samples, n_classes), or (n_samples,) for a binary model, whose score favours `classes_[1]`.
        """
        return self._predict_batch(X, SCORES)  # type: ignore[no-any-return]

    def predict(self, X: Any) -> Any:
        """Return the predicted class of each sample.

        A binary model predicts `classes_[1]` if the score exceeds `threshold_`. A multilabel model returns an indicator
        matrix of the labels whose scores exceed it.
        """
        return self._predict_batch(X, LABELS)

    @property
    def predict_proba(self) -> Callable[[Any], Floats]:
        """predict_proba(X): the probabilities, of shape (n_samples, n_classes), if the model provides them."""
        self._check_has_probabilities()
        return self._predict_proba

    @property
    def predict_log_proba(self) -> Callable[[Any], Floats]:
        """predict_log_proba(X): the logarithms of `predict_proba`, which are finite for any score."""
        self._check_has_probabilities()
        return self._predict_log_proba

    def _predict_proba(self, X: Any) -> Any:
        return self._predict_batch(X, PROBABILITIES)

    def _predict_log_proba(self, X: Any) -> Any:
        return self._predict_batch(X, LOG_PROBABILITIES)

    # scikit-learn identifies a response method by its name.
    _predict_proba.__name__ = "predict_proba"
    _predict_log_proba.__name__ = "predict_log_proba"

    def predict_one(self, x: Any) -> Any:
        """Return the predicted class of one sample.

        `x` is a vector, an (indices, values) pair, or a dict from feature names or indices to values.
        """
        return self._predict_row(x, LABELS)

    def predict_proba_one(self, x: Any) -> Floats:
        """Return the probabilities of one sample, in the order of `classes_`. See `predict_one` for `x`."""
        return self._predict_row(x, PROBABILITIES)  # type: ignore[no-any-return]

    def decision_function_one(self, x: Any) -> Any:
        """Return the score of one sample, or an array of scores unless the model is binary. See `predict_one`."""
        return self._predict_row(x, SCORES)

    @reads_model
    def predict_top_k(self, X: Any, k: int = 5) -> Array:
        """Return the `k` highest-ranked classes or labels of each sample, best first, or all if there are fewer."""
        predictor = self.get_predictor()
        if is_device_array(X):
            from fastlin._prediction.device import DeviceScorer, transform_device_array

            scorer = DeviceScorer(predictor, transform_device_array(predictor, X))
            return scorer.predict_top_k(validation.check_integer("k", k, 1))  # type: ignore[no-any-return]
        matrix = predictor.pipeline.transform(X)
        return predict_top_k(predictor, matrix, validation.check_integer("k", k, 1), get_column_names(X))

    @reads_model
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted accuracy of `predict`. A multilabel sample is correct only if all its labels are."""
        predictor = self.get_predictor()
        if is_out_of_core(X):
            from fastlin._estimators.out_of_core_scoring import score_out_of_core

            return score_out_of_core(self, X, y, sample_weight)
        return compute_accuracy(predictor, *validate_test_data(predictor, X, y, sample_weight))

    # Threshold, explanations and storage

    @property
    @reads_model
    def threshold_(self) -> Any:
        """The decision threshold in effect, as a score.

        It is the score whose probability is `probability_threshold`, or else `threshold`, or if both are None, the
        score whose probability is 0.5.
        """
        self._check_is_fitted()
        return self._build_decision_rule().compute_threshold()

    @property
    @reads_model
    def probability_threshold_(self) -> Any:
        """The decision threshold in effect, as the probability of `classes_[1]`, if the model has probabilities."""
        self._check_has_probabilities()
        return self._get_predictor_for(PROBABILITIES).compute_probability_threshold()

    @writes_model
    def tune_threshold(
        self,
        X: Any,
        y: Any,
        metric: str | Callable[..., float] | None = None,
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        false_positive_cost: float | None = None,
        false_negative_cost: float | None = None,
        pos_label: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Set `threshold` to the value that optimises one criterion on validation data, and return the model.

        `probability_threshold` is reset to None.

        Parameters
        ----------
        metric : "f1", "f2", "f0.5", "accuracy", "balanced_accuracy", "mcc", or a function of (y_true, y_pred)
            Maximise this metric. The criterion is "f1" if none is passed.
        min_precision : float
            Maximise recall subject to this minimum precision.
        min_recall : float
            Maximise precision subject to this minimum recall.
        false_positive_cost, false_negative_cost : float
            Minimise the total misclassification cost. If only one is passed, the other is 1.
        pos_label : label
            The class of a binary model that the criterion treats as positive; by default `classes_[1]`. It does not
            change the meaning of the scores, so `threshold` remains the score above which `classes_[1]` is predicted.
        """
        predictor = self.get_predictor()
        criterion = ThresholdCriterion(metric, min_precision, min_recall, false_positive_cost, false_negative_cost)
        threshold = find_best_threshold(predictor, X, y, sample_weight, criterion, pos_label)
        with get_model_lock(self).updating():
            self.probability_threshold = None
            self.threshold = threshold - predictor.threshold_offset
        return self

    @reads_model
    def explain(self, x: Any, label: Any = None) -> Explanation:
        """Return the contribution of each feature to the score of one sample, by feature name.

        The contributions and the intercept sum to the score of the class `label`. By default, that is `classes_[1]` for
        a binary model, and otherwise the highest-ranked class.
        """
        return explain_sample(self.get_predictor(), x, label)

    @reads_model
    def top_features(self, k: int = 10) -> TopFeatures:
        """Return, for each class, up to `k` (name, weight) pairs of the features that favour it most."""
        return find_top_features(self.get_predictor(), validation.check_integer("k", k, 1))

    @writes_model
    def sparsify(self) -> Self:
        """Store `coef_` as a SciPy CSR array, whose size is proportional to its nonzeros. The scores are unchanged."""
        from scipy.sparse import csr_array

        self._check_is_fitted()
        self.coef_ = csr_array(self.coef_)
        # Release the dense coefficients: the intercept may be a view of the same buffer, and the predictor shares it.
        self.intercept_ = np.array(self.intercept_)
        self.get_predictor()
        return self

    @writes_model
    def densify(self) -> Self:
        """Store `coef_` as a dense array, which reverses `sparsify`."""
        self._check_is_fitted()
        if is_sparse_coef(self.coef_):
            self.coef_ = self.coef_.toarray(order="F")
        return self

    def __getstate__(self) -> dict[str, Any]:
        return dict(self.__dict__)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Give `copy`, `pickle` and `save` a state that later training does not modify."""
        with get_model_lock(self).reading():
            return object.__reduce_ex__(self._take_snapshot(), protocol)

    def _take_snapshot(self) -> Self:
        """Return a model whose current attribute values training never modifies in place."""
        return self

    def _copy_shallow(self) -> Self:
        """Return a model with the same attribute values, including those that `__getstate__` omits."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(self.__dict__)
        return duplicate

    def _discard_caches(self) -> None:
        """Release the cached objects that refer to the arrays of the previous fit."""
        if hasattr(self, "_predictor"):
            del self._predictor

    # Dispatch to the predictor. The compiled scorer returns None if it is stale or does not support the input.

    def _predict_row(self, x: Any, output_kind: int) -> Any:
        try:
            output = self._predictor.scorer.predict_row(self.__dict__, x, output_kind)
        except AttributeError:  # there is no predictor yet
            output = None
        if output is not None:
            return output
        with get_model_lock(self).reading():
            return self._get_predictor_for(output_kind).predict_row(x, output_kind)

    def _predict_batch(self, X: Any, output_kind: int) -> Any:
        try:
            output = self._predictor.scorer.predict_small_batch(self.__dict__, X, output_kind)
        except AttributeError:  # there is no predictor yet
            output = None
        if output is not None:
            return output
        with get_model_lock(self).reading():
            predictor = self._get_predictor_for(output_kind)
            if is_out_of_core(X):
                from fastlin._estimators.out_of_core_scoring import predict_out_of_core

                return predict_out_of_core(self, X, output_kind)
            if is_device_array(X):
                from fastlin._prediction.device import DeviceScorer, transform_device_array

                return DeviceScorer(predictor, transform_device_array(predictor, X)).predict(output_kind)
            return predictor.predict(X, output_kind)

    def _get_predictor_for(self, output_kind: int) -> Predictor:
        predictor = self.get_predictor()
        if predictor.link is None and output_kind in (PROBABILITIES, LOG_PROBABILITIES):
            self._check_has_probabilities()
            raise make_exception(NotFittedError, UNCALIBRATED_MESSAGE)
        return predictor

    def _check_has_probabilities(self) -> None:
        """Raise `AttributeError`, which makes `hasattr(model, "predict_proba")` false, if there are none."""
        if self._get_native_link() is not None or self._requires_calibration:
            return
        description = type(self).__name__
        if "loss" in self.__dict__:
            description += f" with loss={self.__dict__['loss']!r}"
        raise AttributeError(
            f"{description} does not provide probabilities. Fit with probability=True, or use decision_function."
        )

    # Construction of the predictor

    def get_predictor(self) -> Predictor:
        """Return the `Predictor` for the current attributes, or raise `NotFittedError`.

        This is how fastlin's other packages read a fitted model. It is not part of the public API. The predictor of an
        online model reads the live state, so use it inside a function that has the decorator `reads_model`.
        """
        previous: Predictor | None = getattr(self, "_predictor", None)
        if previous is not None and previous.is_current(self.__dict__):
            return previous
        with get_model_lock(self).reading():
            predictor = self._compile_predictor(previous)
            self._predictor = predictor
        return predictor

    def _compile_predictor(self, previous: Predictor | None) -> Predictor:
        """Build a predictor and its scorer. The input pipeline of `previous` is reused if it is still valid."""
        self._check_is_fitted()
        attributes = self.__dict__
        # The dependencies are recorded first, so that a concurrent change makes the predictor stale and not wrong.
        scorer_dependencies = _record_values(self._get_scorer_dependencies())
        other_dependencies = _record_values([(attributes, name) for name in self._PREDICTOR_ATTRIBUTES])
        pipeline = self._build_input_pipeline()
        if previous is not None and previous.pipeline.is_equivalent(pipeline):
            pipeline = previous.pipeline
        predictor = self._build_predictor(pipeline, self._build_decision_rule())
        predictor.compile(attributes, scorer_dependencies, other_dependencies)
        if self._UPDATES_IN_PLACE:
            predictor.scorer.lock = get_model_lock(self)
        return predictor

    def _get_scorer_dependencies(self) -> list[tuple[dict[str, Any], str]]:
        """Return a (`__dict__`, key) pair for each attribute whose replacement invalidates the compiled scorer.

        Each one adds a dict lookup to `predict_one`, so parameters that the class does not have are left out.
        """
        attributes = self.__dict__
        names = ["coef_", "intercept_", "classes_", "threshold", "probability_threshold", "feature_names_in_"]
        if "loss" in attributes:
            names.append("loss")
        if "probability" in attributes:
            names += ["probability", "sigmoid_"]
        dependencies = [(attributes, name) for name in names]
        coef: Any = attributes.get("coef_")
        if is_sparse_coef(coef):
            dependencies += [(coef.__dict__, "data"), (coef.__dict__, "indices")]
        return dependencies

    def _build_input_pipeline(self) -> InputPipeline:
        pipeline_class = NameMatchingPipeline if self._ignore_unknown_features else InputPipeline
        return pipeline_class(
            type(self).__name__,
            int(np.shape(self.coef_)[-1]),
            getattr(self, "feature_names_in_", None),
            getattr(self, "preprocessor_", None),
            self.n_jobs,
            allow_nan=self.capabilities.allow_nan,
        )

    def _build_decision_rule(self) -> DecisionRule:
        explicit_threshold = validation.check_threshold(self.threshold)
        calibration = getattr(self, "sigmoid_", None) if self._requires_calibration else None
        probability_threshold = self._validate_probability_threshold()
        if probability_threshold is not None and self._requires_calibration and calibration is None:
            raise make_exception(NotFittedError, UNCALIBRATED_MESSAGE)
        default_scheme: Scheme = "binary" if len(self.classes_) == 2 else "multinomial"
        return DecisionRule(
            self.classes_,
            getattr(self, "multi_class_", default_scheme),
            self._get_native_link() if calibration is None else "log_loss",
            calibration,
            explicit_threshold,
            sparse_labels=self._sparse_labels,
            probability_threshold=probability_threshold,
        )

    def _get_probability_threshold(self) -> Any:
        return self.probability_threshold

    def _validate_probability_threshold(self) -> float | None:
        probability_threshold = self._get_probability_threshold()
        if probability_threshold is None:
            return None
        probability = validation.check_number("probability_threshold", probability_threshold)
        if not 0 < probability < 1:
            raise ValueError(f"probability_threshold must be in the range (0, 1), not {probability_threshold!r}.")
        if self.threshold:
            raise ValueError(
                f"Set threshold or probability_threshold, not both: threshold={self.threshold!r} is a decision score,"
                f" and probability_threshold={probability_threshold!r} is a probability."
            )
        if self._get_native_link() is None and not self._requires_calibration:
            raise ValueError(
                f"probability_threshold requires probabilities, which this {type(self).__name__} does not provide."
                " Fit with probability=True, or set threshold."
            )
        return probability

    def _build_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> Predictor:
        return LinearPredictor(pipeline, rule, self.coef_, self.intercept_)

    def _get_native_link(self) -> str | None:
        """Return the loss whose link function maps the scores to probabilities without calibration, if there is one."""
        return None

    @property
    def _requires_calibration(self) -> bool:
        probability = getattr(self, "probability", False)  # not every class has this parameter
        return validation.check_bool("probability", probability) and self._get_native_link() is None

    # Shared steps of `fit`

    def _create_executor(self) -> Executor:
        """Validate the parameters that all classifiers have, and return the executor for `n_jobs`."""
        validation.check_threshold(self.threshold)
        self._validate_probability_threshold()
        return Executor.from_n_jobs(validation.check_n_jobs(self.n_jobs))

    def _get_in_memory_options(self) -> dict[str, Any]:
        return {type(self).__name__: True}

    def _set_input_features(self, n_features: int, feature_names: Array | None, *, reset: bool = True) -> None:
        """Record the features of the training data. `reset` is False if `partial_fit` continues an earlier fit."""
        self.n_features_in_ = n_features
        if reset:
            self._delete_attributes(*SOURCE_ATTRIBUTES, "_requires_float64")
        if feature_names is None:
            self._delete_attributes("feature_names_in_")
        else:
            self.feature_names_in_ = feature_names

    def _set_source_attributes(self, X: Any) -> None:
        """If the training data `X` was read from files, record how, so that prediction reads files in the same way."""
        if isinstance(X, PartitionedDataset):
            self.__dict__.update(X.model_attributes, n_rounds_=X.n_rounds)
        svmlight_columns = getattr(X, "fastlin_columns", None) if hasattr(X, "tocsr") else None
        if svmlight_columns is not None and svmlight_columns.n_features == self.n_features_in_:
            self.preprocessor_ = svmlight_columns

    def _measure_input_precision(self, X: DesignMatrix) -> None:
        """Set `_requires_float64` if rounding the training data `X` changes the scores of the fitted linear model."""
        if X.is_on_device:
            self._record_input_magnitude(np.abs(X.typical_row).max())
        elif does_rounding_change_linear_scores(X, self.coef_, self.intercept_):
            self._requires_float64 = True

    def _record_input_magnitude(self, magnitude: float) -> None:
        """Set `_requires_float64` if float32 would round even the integers of this `magnitude` in the training data.

        This replaces `_measure_input_precision` if the final coefficients and the rows are never available together.
        """
        if magnitude > MAX_EXACT_FLOAT32_INTEGER:
            self.__dict__["_requires_float64"] = True  # an assignment would discard the caches of an online model

    def _get_typical_samples(self) -> Any:
        """Return a matrix of samples that the fitted state includes and that resemble the training data, or None."""
        return None

    def _set_calibration(self, calibration: Floats | None) -> None:
        if calibration is None:
            self._delete_attributes("sigmoid_")
        else:
            self.sigmoid_ = calibration

    def _delete_attributes(self, *names: str) -> None:
        """Delete those of the instance attributes `names` that exist."""
        for name in names:
            self.__dict__.pop(name, None)


def get_in_memory_options(model: BaseLinearClassifier) -> dict[str, Any]:
    """Return each option of `model` that requires in-memory training data, and whether it is in use."""
    return model._get_in_memory_options()


def requires_float64_input(model: BaseLinearClassifier) -> bool:
    """Return whether rounding the input of a fitted `model` to float32 would change its predictions."""
    predictor = model.get_predictor()
    if model._requires_float64 or has_large_offset(predictor):
        return True
    samples = model._get_typical_samples()
    if samples is None:
        return False
    return does_rounding_change_scores(predictor.pipeline.convert_matrix(samples), predictor.compute_scores)


def _record_values(keys: list[tuple[dict[str, Any], str]]) -> list[Dependency]:
    return [(owner, key, owner.get(key, ...)) for owner, key in keys]


# The base of a mixin for classifiers. At run time the mixin derives from nothing, while a type checker sees the members
# of the class that it is mixed into. A mixin precedes that class in the list of bases.
if TYPE_CHECKING:
    MixinBase: TypeAlias = BaseLinearClassifier
else:
    MixinBase = object
