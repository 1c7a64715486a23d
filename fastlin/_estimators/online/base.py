"""The base class of the online classifiers, with `fit`, `partial_fit` and `learn_one`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.adapters.matrices import as_online_matrix, check_non_negative
from fastlin._data.dataset import Dataset
from fastlin._data.incremental_classes import validate_declared_classes
from fastlin._data.labels import check_multiple_classes, encode_labels
from fastlin._data.sample_weights import apply_class_weight, resolve_class_weight, validate_sample_weight
from fastlin._data.single_row import validate_row
from fastlin._data.sources import FileSource, is_dask, is_out_of_core
from fastlin._data.statistics import Moments
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._estimators.calibration import calibrate_by_refitting
from fastlin._estimators.capabilities import Capabilities
from fastlin._estimators.online.fitted_attributes import OnlineAttributesMixin
from fastlin._estimators.online.fitting import fit_in_memory, fit_out_of_core, warn_if_epochs_not_converged
from fastlin._estimators.online.input_checks import (
    NEGATIVE_VALUES_HINT,
    Coefficients,
    check_row_non_negative,
    check_weight_limit,
    validate_new_coefficients,
)
from fastlin._estimators.online.model_state import IncrementalModelState, check_model_size
from fastlin._estimators.thread_safety import fits_atomically, writes_model
from fastlin._kernels.online.learner import MAX_ONLINE_VALUE, MAX_ONLINE_WEIGHT
from fastlin._kernels.prediction.model_lock import get_model_lock
from fastlin._optimize.online.epochs import EpochOptions, EpochTermination
from fastlin._optimize.online.update_config import UpdateConfig
from fastlin._parallel.blas import single_threaded_blas
from fastlin._parallel.executor import Executor
from fastlin._prediction.input_pipeline import apply_preprocessor, check_feature_names
from fastlin._utils import validation
from fastlin._utils.arrays import Array, Floats


class IncrementalOptions(NamedTuple):
    """The validated constructor parameters that `partial_fit` and `learn_one` use."""

    config: UpdateConfig
    class_weight: Mapping[Any, float]
    executor: Executor

    def compute_class_weights(self, classes: Array, *, allow_unseen_labels: bool) -> Floats:
        """Return the weight of each of `classes`. With `allow_unseen_labels`, `class_weight` may have other keys."""
        class_weights = resolve_class_weight(
            self.class_weight, classes.tolist(), allow_unknown_labels=allow_unseen_labels
        )
        check_weight_limit(class_weights)
        return class_weights


class OnlineClassifier(OnlineAttributesMixin, BaseLinearClassifier):
    """A classifier that makes one update per sample. A subclass translates its parameters into an `UpdateConfig`."""

    capabilities = Capabilities(is_sequential=True)
    _UPDATES_IN_PLACE = True

    average: Any
    class_weight: Any
    early_stopping: bool
    fit_intercept: bool
    max_iter: int
    n_iter_no_change: int
    precondition: bool
    random_state: Any
    shuffle: bool
    tol: float | None
    validation_fraction: float
    verbose: int
    warm_start: bool

    n_iter_: int
    converged_: bool
    _options: IncrementalOptions | None = None  # cached until an attribute is assigned

    def _build_update_config(self, n_features: int | None) -> UpdateConfig:
        """Validate the parameters of the update. `n_features` is None if the number of features can still grow."""
        raise NotImplementedError

    def _reduces_step_on_plateau(self) -> bool:
        """Return whether `fit` reduces the step size, instead of stopping, when the objective stops improving."""
        return False

    @fits_atomically
    def fit(
        self, X: Any, y: Any = None, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit the model by running epochs until the objective stops improving or `max_iter` is reached.

        If an error is raised, the model is unchanged.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features), or the result of `io.scan`
        y : array of shape (n_samples,)
            The labels. Omit it if `X` is a scan that contains them.
        coef_init : array of shape (n_scores, n_features), optional
            The initial coefficients. `n_scores` is 1 for binary problems and `n_classes` otherwise.
        intercept_init : array of shape (n_scores,), optional
            The initial intercepts.
        sample_weight : array of shape (n_samples,), optional
        """
        options = self._validate_epoch_options()
        if is_out_of_core(X):
            return self._fit_out_of_core(X, y, coef_init, intercept_init, sample_weight, options)

        matrix = as_online_matrix(X, self._create_executor(), MAX_ONLINE_VALUE)
        feature_names = get_column_names(X)
        config = self._build_update_config(matrix.n_features)
        labels = encode_labels(y, matrix.n_samples)
        check_multiple_classes(labels)
        if config.positive_only:
            check_non_negative(matrix, feature_names, NEGATIVE_VALUES_HINT)
        dataset = Dataset(matrix, labels, validate_sample_weight(sample_weight, matrix.n_samples))
        total_weight = apply_class_weight(
            labels, validation.check_class_weight(self.class_weight), dataset.sample_weight
        )
        check_weight_limit(total_weight)

        model_state = IncrementalModelState(config, labels.classes, matrix.n_features, feature_names)
        initial = self._get_initial_coefficients(model_state, coef_init, intercept_init)
        with single_threaded_blas:
            termination = fit_in_memory(model_state, matrix, labels, total_weight, initial, options)
        converged = self._finish_epochs(
            model_state, termination, options, lambda: Moments(matrix.n_samples, *matrix.column_moments)
        )
        self._set_calibration(calibrate_by_refitting(self, dataset, in_parallel=True, verbose=0))
        self._set_fitted_attributes(model_state, converged, feature_names, X)
        self._measure_input_precision(matrix)
        return self

    def _fit_out_of_core(
        self, X: Any, y: Any, coef_init: Any, intercept_init: Any, sample_weight: Any, options: EpochOptions
    ) -> Self:
        from fastlin._estimators.out_of_core_fitting import (
            check_out_of_core_support,
            compute_class_factors,
            open_dataset,
        )

        if is_dask(X):
            raise ValueError("Online models are updated sequentially, so they do not support Dask. Use io.scan.")
        check_out_of_core_support(self._get_in_memory_options())
        with open_dataset(X, y, sample_weight, self._create_executor()) as dataset, single_threaded_blas:
            statistics = dataset.statistics
            n_features = len(statistics.typical_row)
            class_weights = compute_class_factors(statistics, validation.check_class_weight(self.class_weight))
            config = self._build_update_config(n_features)
            model_state = IncrementalModelState(config, statistics.classes, n_features, None)
            initial = self._get_initial_coefficients(model_state, coef_init, intercept_init)
            termination = fit_out_of_core(model_state, dataset, class_weights, initial, options)
        converged = self._finish_epochs(model_state, termination, options, lambda: statistics.moments)
        self._set_calibration(None)
        self._set_fitted_attributes(model_state, converged, None, dataset)
        self._record_input_magnitude(np.abs(statistics.typical_row).max())
        return self

    def _get_in_memory_options(self) -> dict[str, Any]:
        return {"probability=True": self._requires_calibration, "early_stopping": self.early_stopping}

    def _validate_epoch_options(self) -> EpochOptions:
        fraction = validation.check_number("validation_fraction", self.validation_fraction, 0, 1, exclude_low=True)
        return EpochOptions(
            max_iter=validation.check_integer("max_iter", self.max_iter, 1),
            tol=None if self.tol is None else validation.check_number("tol", self.tol, 0),
            n_iter_no_change=validation.check_integer("n_iter_no_change", self.n_iter_no_change, 1),
            reduce_step_on_plateau=self._reduces_step_on_plateau(),
            validation_fraction=fraction if validation.check_bool("early_stopping", self.early_stopping) else 0.0,
            shuffle=validation.check_bool("shuffle", self.shuffle),
            seed=validation.derive_seed(self.random_state),
            verbose=validation.check_verbose(self.verbose),
        )

    def _get_initial_coefficients(
        self, model_state: IncrementalModelState, coef_init: Any, intercept_init: Any
    ) -> Coefficients | None:
        """Return the coefficients that `fit` starts from, or None for those that `model_state` already has."""
        warm_start = validation.check_bool("warm_start", self.warm_start)
        if warm_start and coef_init is None and self.__sklearn_is_fitted__():
            intercept = self._get_stored("intercept_") if self._incremental_state is None else self.intercept_
            names = ("coef_ of the warm_start", "intercept_ of the warm_start")
            return validate_new_coefficients(model_state, self.coef_, intercept, names)
        if coef_init is None and intercept_init is None:
            return None
        return validate_new_coefficients(model_state, coef_init, intercept_init, ("coef_init", "intercept_init"))

    def _finish_epochs(
        self,
        model_state: IncrementalModelState,
        termination: EpochTermination,
        options: EpochOptions,
        get_moments: Callable[[], Moments],
    ) -> bool:
        """Return whether the fit has converged, after warning if it has not."""
        if termination == "no_mistakes" and self.average == "auto":
            # The final coefficients separate the training data, which their average might not.
            model_state.state.learner.restart_average()
        return warn_if_epochs_not_converged(model_state, termination, options, get_moments)

    def _set_fitted_attributes(
        self, model_state: IncrementalModelState, converged: bool, feature_names: Array | None, source: Any
    ) -> None:
        self._set_input_features(model_state.n_features, feature_names)
        self._set_source_attributes(source)
        self._store_attributes(
            _incremental_state=model_state,
            _options=None,
            classes_=model_state.classes,
            coef_=model_state.compute_coef().T,
            intercept_=model_state.compute_intercepts(),
            n_iter_=len(model_state.epochs),
            converged_=converged,
        )

    @writes_model
    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one update for each sample, in the order of the rows.

        If an error is raised, the model is unchanged. With a scan, the updates from earlier chunks remain.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features), or the result of `io.scan`
        y : array of shape (n_samples,)
            The labels. Omit it if `X` is a scan that contains them.
        classes : array of shape (n_classes,), optional
            All labels that can occur. If it has never been passed, a label that was not seen before adds a class.
        sample_weight : array of shape (n_samples,), optional
        """
        if isinstance(X, FileSource):
            return self._partial_fit_scan(X, y, classes, sample_weight)

        model_state = self._incremental_state
        executor = self._create_executor() if self._options is None else self._options.executor
        X = apply_preprocessor(self._get_stored("preprocessor_"), X, executor)
        feature_names = get_column_names(X)
        if model_state is not None and feature_names is not None:
            check_feature_names(feature_names, getattr(self, "feature_names_in_", None))
        matrix = as_online_matrix(X, executor, MAX_ONLINE_VALUE)
        labels = encode_labels(y, matrix.n_samples)
        total_weight = validate_sample_weight(sample_weight, matrix.n_samples, allow_all_zero=True)
        if model_state is not None and matrix.n_features != model_state.n_features:
            self._build_input_pipeline().check_n_features(matrix.n_features)
        options = self._get_incremental_options(matrix.n_features)
        if options.config.positive_only:
            check_non_negative(matrix, feature_names, NEGATIVE_VALUES_HINT)

        if model_state is None:
            declared_classes = validate_declared_classes(classes, labels, None, fixed=False)
            first_label = labels.classes[labels.codes[:1]]
            model_state = self._create_state(options, first_label, declared_classes, matrix.n_features, feature_names)
        else:
            is_fixed = not model_state.accepts_new_classes
            declared_classes = validate_declared_classes(classes, labels, model_state.classes, fixed=is_fixed)
        all_classes = model_state.get_merged_classes(labels.classes if declared_classes is None else declared_classes)
        check_model_size(options.config, matrix.n_features, len(all_classes))
        if options.class_weight:
            allow_unseen_labels = declared_classes is None and model_state.accepts_new_classes
            class_weights = options.compute_class_weights(all_classes, allow_unseen_labels=allow_unseen_labels)
            label_weights = class_weights[np.searchsorted(all_classes, labels.classes)][labels.codes]
            total_weight = label_weights if total_weight is None else label_weights * total_weight
        check_weight_limit(total_weight)

        with get_model_lock(self).updating():
            self._apply_user_changes(model_state, options)
            if declared_classes is not None:
                model_state.freeze_classes(declared_classes)
            model_state.freeze_features(matrix.n_features)
            self._record_input_magnitude(matrix.squared_norms.max() ** 0.5)
            try:
                model_state.learn_batch(matrix, labels, total_weight)
            finally:
                self._update_fitted_attributes(model_state)
        return self

    def _partial_fit_scan(self, X: FileSource, y: Any, classes: Any, sample_weight: Any) -> Self:
        from fastlin._estimators.out_of_core_fitting import open_dataset
        from fastlin._estimators.out_of_core_scoring import iter_file_batches

        if self._incremental_state is None:
            with open_dataset(X, y, sample_weight, self._create_executor()) as dataset:
                for partition in dataset.iter_partitions(None):
                    labels = partition.classes[partition.codes]
                    with get_model_lock(self).updating():
                        self.partial_fit(partition.matrix, labels, classes, partition.sample_weight)
                        self._set_source_attributes(dataset)
            return self

        # A fitted model reads the files with its own preprocessor and features.
        if y is not None or sample_weight is not None:
            raise ValueError(
                "partial_fit of a fitted model reads the labels and weights from the scan, so y and sample_weight must"
                " be None."
            )
        for X_batch, y_batch, batch_weight in iter_file_batches(self, X, with_labels=True):
            self.partial_fit(X_batch, y_batch, classes, batch_weight)
        return self

    def learn_one(self, x: Any, y: Any, sample_weight: float = 1.0) -> Self:
        """Make one update for a single sample.

        If an error is raised, the model is unchanged.

        Parameters
        ----------
        x : vector, (indices, values) pair, or dict that maps feature names or indices to values
            If the model's first sample is a pair or a dict, the model grows as new features appear.
        y : label
        sample_weight : float
        """
        try:
            lock = self._model_lock
        except AttributeError:
            lock = get_model_lock(self)
        if not lock.try_compiled_update(x, y, sample_weight):
            with lock.training():
                self._learn_one_fallback(x, y, sample_weight)
        return self

    def _learn_one_fallback(self, x: Any, y: Any, sample_weight: Any) -> None:
        """Validate and learn any sample, and enable the fast path for later samples with known features and labels."""
        model_state = self._incremental_state
        feature_names = None if model_state is None else model_state.feature_indices
        allow_names = model_state is None or feature_names is not None
        x = self._preprocess_row(x)
        row = validate_row(x, MAX_ONLINE_VALUE, by_name=allow_names, feature_names=feature_names)
        if sample_weight is None:
            sample_weight = 1.0
        sample_weight = validation.check_number("sample_weight", sample_weight, 0, MAX_ONLINE_WEIGHT)
        if model_state is not None and row.n_features is not None and row.n_features != model_state.n_features:
            self._build_input_pipeline().check_n_features(row.n_features)
        options = self._get_incremental_options(row.n_features)
        if options.config.positive_only:
            check_row_non_negative(row)

        if model_state is not None and model_state.has_class(y):
            new_classes = model_state.classes[:0]
        else:
            new_classes = encode_labels([y], 1).classes
            y = new_classes.tolist()[0]
        if model_state is None:
            model_state = self._create_state(options, new_classes, None, row.n_features or 0, None)
        all_classes = model_state.get_merged_classes(new_classes)
        check_model_size(options.config, model_state.get_required_feature_count(row), len(all_classes))
        class_weights = options.compute_class_weights(all_classes, allow_unseen_labels=model_state.accepts_new_classes)

        lock = get_model_lock(self)
        with lock.updating():
            self._apply_user_changes(model_state, options)
            model_state.add_classes(new_classes)
            self._record_input_magnitude(np.abs(row.values).max(initial=0))
            model_state.learn_row(x, row, y, sample_weight, class_weights)
            self._update_fitted_attributes(model_state)
            lock.compiled_update = model_state.state.learner.learn_one

    def _preprocess_row(self, x: Any) -> Any:
        """Return the features of `x` if it is raw input for the model's preprocessor, and otherwise `x`."""
        preprocessor = self._get_stored("preprocessor_")
        features = None if preprocessor is None else preprocessor.transform_raw_row(x)
        if features is None:
            return x
        return features.tocsr() if hasattr(features, "tocsr") else features

    def _get_incremental_options(self, n_features: int | None) -> IncrementalOptions:
        """Return the cached options, or validate the parameters. `n_features` is that of the new samples, if known."""
        if self._options is not None:
            return self._options
        model_state = self._incremental_state
        if self._requires_calibration:
            raise ValueError(
                "partial_fit and learn_one do not support probability=True, because further updates would invalidate"
                " the calibration. For incremental learning with probabilities, use SGDClassifier(loss='log_loss')."
            )
        if self._validate_epoch_options().validation_fraction and model_state is None:
            raise ValueError(
                "early_stopping=True requires `fit`. With partial_fit and learn_one, monitor progressive_loss_ instead."
            )
        if isinstance(validation.check_class_weight(self.class_weight), str):
            raise ValueError(
                "class_weight='balanced' requires all labels at once. For partial_fit and learn_one, pass a dict."
            )
        if model_state is not None:
            n_features = None if model_state.accepts_new_features else model_state.n_features
        config = self._build_update_config(n_features)
        return IncrementalOptions(config, self.class_weight or {}, self._create_executor())

    def _create_state(
        self,
        options: IncrementalOptions,
        first_label: Array,
        declared_classes: Array | None,
        n_features: int,
        feature_names: Array | None,
    ) -> IncrementalModelState:
        """Return the state for the first samples, with the classes and features of any `coef_` that the user has set.

        `first_label` has length 1. `n_features` is 0 if the first sample is a dict or a pair.
        """
        if self._is_stored("coef_"):
            if declared_classes is None:
                if not self._is_stored("classes_"):
                    raise ValueError("coef_ was set on an unfitted model, so classes_ must be set too.")
                declared_classes = encode_labels(self.classes_, len(self.classes_)).classes
            n_features = n_features or np.shape(self.coef_)[-1]
        classes = first_label if declared_classes is None else declared_classes
        return IncrementalModelState(options.config, classes, n_features, feature_names)

    def _apply_user_changes(self, model_state: IncrementalModelState, options: IncrementalOptions) -> None:
        """Copy changed parameters, `coef_` and `intercept_` into `model_state`. An error leaves it unchanged."""
        if self._options is None or self._is_stored("coef_") or self._is_stored("intercept_"):
            if self._is_stored("classes_") and not np.array_equal(self.classes_, model_state.classes):
                raise ValueError(f"classes_ was modified. To continue training, it must be {model_state.classes}.")
            coefficients = validate_new_coefficients(
                model_state, self._get_stored("coef_"), self._get_stored("intercept_"), ("coef_", "intercept_")
            )
            model_state.state.set_config(options.config)
            if coefficients is not None:
                model_state.state.set_coef(*coefficients)
            self._delete_attributes("coef_", "intercept_", "sigmoid_")
        self._store_attributes(_incremental_state=model_state, _options=options)

    def _update_fitted_attributes(self, model_state: IncrementalModelState) -> None:
        if self._get_stored("n_features_in_") != model_state.n_features:
            self._delete_attributes("feature_names_in_")
        self._store_attributes(classes_=model_state.classes, n_features_in_=model_state.n_features, n_iter_=1)

    def __setattr__(self, name: str, value: Any) -> None:
        """Invalidate the cached options and the fast path, unless the attribute is the cached predictor."""
        if name == "_predictor":
            super().__setattr__(name, value)
            return
        lock = get_model_lock(self)
        with lock.training(), lock.updating():
            if self._incremental_state is not None:
                self._store_attributes(_options=None)
            super().__setattr__(name, value)

    def _take_snapshot(self) -> Self:
        snapshot = self._copy_shallow()
        if self._incremental_state is not None:
            snapshot._store_attributes(_incremental_state=self._incremental_state.copy())
        return snapshot

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_options"}
