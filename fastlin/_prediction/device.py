"""Predictions of a linear model for rows on a device. The scores are computed in float64, as they are on the CPU."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin._data.device.backend import DeviceArray, on_device
from fastlin._data.device.conversion import as_device_matrix
from fastlin._data.device.detection import make_cpu_required_error
from fastlin._data.device.matrix import DeviceMatrix
from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.prediction.decision import LABELS, LOG_PROBABILITIES, SCORES
from fastlin._prediction.predictor import Predictor
from fastlin._prediction.scheme import JOINT_SCHEMES
from fastlin._utils.arrays import Array, Codes, Floats
from fastlin._utils.imports import import_optional

N_SCORE_ARRAYS = 5  # the number of arrays with the shape of a chunk's scores that exist at one time
MODIFIED_HUBER_PROBABILITY_RANGE = (1e-300, 1 - 2**-53)  # so that the logarithms are finite
DEVICE_LABEL_DTYPES = (np.bool_, np.uint8, np.int8, np.int16, np.int32, np.int64, np.float32, np.float64)


def transform_device_array(predictor: Predictor, X: DeviceArray) -> DeviceMatrix:
    """Validate a device array as the input of `predictor`. Raise `TypeError` if the model requires the CPU."""
    if not predictor.is_linear or predictor.allow_nan or predictor.scheme == "multilabel":
        kind = "multilabel " if predictor.scheme == "multilabel" else ""
        raise make_cpu_required_error(f"Prediction with this {kind}{predictor.pipeline.model_name}", X.device)
    matrix = as_device_matrix(X)
    predictor.pipeline.check_n_features(matrix.n_features)
    if matrix.n_features != predictor.n_terms:
        raise make_cpu_required_error("Prediction with features that an online model has not seen", X.device)
    return matrix


class DeviceScorer:
    """Applies a linear predictor to the chunks of `X`, which must be a `DeviceMatrix`."""

    def __init__(self, predictor: Predictor, X: DesignMatrix) -> None:
        assert isinstance(X, DeviceMatrix)
        self._predictor = predictor
        self._X = X
        self.backend = X.backend

    @on_device
    def predict(self, output_kind: int) -> Any:
        """Return the output on the device. Scores and probabilities are float64 if X is, and otherwise float32."""
        xp = self.backend.xp
        if output_kind == LABELS:
            return self._take_classes(self._map_scores(self._select_classes))
        dtype = xp.float64 if self._X.is_float64 else xp.float32

        def convert_chunk(_: slice, scores: DeviceArray) -> DeviceArray:
            if output_kind == SCORES:
                output = scores[:, 0] if self._predictor.scheme == "binary" else scores
            else:
                output = self._compute_log_proba(scores)
                if output_kind != LOG_PROBABILITIES:
                    output = xp.exp(output)
            return xp.astype(output, dtype, copy=False)

        return self._map_scores(convert_chunk)

    @on_device
    def predict_top_k(self, k: int) -> Any:
        """Return the `k` highest-ranked classes of each row, best first. Ties go to the first class."""
        xp = self.backend.xp
        k = min(k, len(self._predictor.classes))

        def rank_chunk(_: slice, scores: DeviceArray) -> DeviceArray:
            return xp.asarray(xp.argsort(-self._compute_class_scores(scores), axis=1, stable=True)[:, :k], copy=True)

        return self._take_classes(self._map_scores(rank_chunk))

    @on_device
    def predict_class_indices(self) -> Array:
        """Return the index in `classes` of each row's predicted class, on the host."""
        return self.backend.to_host(self._map_scores(self._select_classes))

    @on_device
    def compute_log_likelihoods(self, codes: Codes) -> Floats:
        """Return the log-probability of each row's class index in `codes`, on the host."""
        backend = self.backend
        labels = backend.from_host(codes[:, None], backend.xp.int64)

        def select_chunk(rows: slice, scores: DeviceArray) -> DeviceArray:
            return backend.take_columns(self._compute_log_proba(scores), labels[rows, :])[:, 0]

        return backend.to_host(self._map_scores(select_chunk))

    def _map_scores(self, function: Callable[[slice, DeviceArray], DeviceArray]) -> DeviceArray:
        """Return the concatenation of `function(rows, scores)` over the chunks. Raise if a score is not finite."""
        backend = self.backend
        xp = backend.xp
        X = self._X
        predictor = self._predictor
        weights = predictor.get_dense_coef().T
        coef = np.vstack([weights, predictor.get_intercept() + np.zeros(weights.shape[1])])
        compute_scores = backend.build_affine_map(backend.from_host(coef), xp.float64)

        def process_chunk(rows: slice) -> DeviceArray:
            with np.errstate(all="ignore"):  # for a library that computes with NumPy
                scores = compute_scores(X.read_rows(rows, xp.float64))
            if not bool(xp.all(xp.isfinite(scores))):
                X.check_values(sys.float_info.max)
                raise ValueError("A decision score overflows, or coef_ is not finite.")
            return function(rows, scores)

        first_rows, *other_rows = X.split_rows(xp.float64, N_SCORE_ARRAYS * coef.shape[1])
        first_output = process_chunk(first_rows)
        if not (other_rows and import_optional("array_api_compat", "gpu").is_writeable_array(first_output)):
            return xp.concat([first_output, *map(process_chunk, other_rows)])
        output = xp.empty((X.n_samples, *first_output.shape[1:]), dtype=first_output.dtype, device=backend.device)
        output[first_rows, ...] = first_output
        for rows in other_rows:
            output[rows, ...] = process_chunk(rows)
        return output

    def _take_classes(self, class_indices: DeviceArray) -> Any:
        """Return the labels at `class_indices`, as a NumPy array if the device has no dtype for them."""
        backend = self.backend
        classes = np.asarray(self._predictor.classes)
        if classes.dtype not in DEVICE_LABEL_DTYPES:
            return classes[backend.to_host(class_indices)]
        return backend.from_host(classes)[class_indices]

    def _select_classes(self, _: slice, scores: DeviceArray) -> DeviceArray:
        return self.backend.xp.argmax(self._compute_class_scores(scores), axis=1)

    def _compute_class_scores(self, scores: DeviceArray) -> DeviceArray:
        """Return one column for each class, such that the argmax of a row is the predicted class."""
        xp = self.backend.xp
        if self._predictor.scheme == "binary":
            return xp.concat([xp.full_like(scores, float(self._predictor.threshold)), scores], axis=1)
        return self._calibrate(scores)

    def _calibrate(self, scores: DeviceArray) -> DeviceArray:
        if self._predictor.calibration is None:
            return scores
        calibration = self.backend.from_host(self._predictor.calibration)
        return scores * calibration[0, :] + calibration[1, :]

    def _compute_log_proba(self, scores: DeviceArray) -> DeviceArray:
        scores = self._calibrate(scores)
        scheme = self._predictor.scheme
        if scheme == "binary":
            return self._apply_log_link(self.backend.xp.concat([-scores, scores], axis=1))
        return self.backend.compute_log_softmax(scores if scheme in JOINT_SCHEMES else self._apply_log_link(scores))

    def _apply_log_link(self, scores: DeviceArray) -> DeviceArray:
        """Return the log-probability of the positive class of each binary score."""
        xp = self.backend.xp
        if self._predictor.link == "log_loss":
            return self.backend.clip(scores, None, 0.0) - xp.log1p(xp.exp(-xp.abs(scores)))
        return xp.log(self.backend.clip((1 + scores) / 2, *MODIFIED_HUBER_PROBABILITY_RANGE))
