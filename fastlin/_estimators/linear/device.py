"""The validation and the datafits of a fit on a device."""

from typing import Any

import numpy as np

from fastlin._data.dataset import Dataset, build_dataset
from fastlin._data.device.conversion import as_device_training_matrix, copy_to_host
from fastlin._data.device.detection import is_device_array, make_cpu_required_error
from fastlin._data.device.matrix import DeviceMatrix
from fastlin._data.labels import Labels
from fastlin._data.matrix import DesignMatrix
from fastlin._estimators.linear.settings import FitSettings
from fastlin._kernels.batch.losses import Loss, sum_class_weights
from fastlin._optimize.datafits.device import DeviceDatafit, DeviceRows
from fastlin._optimize.datafits.device_margin import DeviceMarginDatafit
from fastlin._optimize.datafits.device_softmax import DeviceSoftmaxDatafit
from fastlin._optimize.selection import requires_in_memory
from fastlin._utils.arrays import Codes, Floats


def validate_device_data(
    X: Any, y: Any, sample_weight: Any, settings: FitSettings, Cs: Floats | int | None, requires_calibration: bool
) -> Dataset:
    """Implement `validate_fit_data` for a device array, or for `settings.device`. The targets are on the host."""

    def check_options(cpu_options: dict[str, bool]) -> None:
        for option, is_used in cpu_options.items():
            if is_used and is_device_array(X):
                raise make_cpu_required_error(option, X.device)
            if is_used:
                raise ValueError(f"{option} needs the data on the CPU, so it requires device=None.")

    check_options(
        {
            "probability=True": requires_calibration,
            "max_features": settings.max_features is not None,
            "multi_class='crammer_singer'": settings.multi_class == "crammer_singer",
            f"solver={settings.solver!r}": requires_in_memory(settings.solver),
            "A fit without a penalty (C=inf)": bool(np.isinf(settings.C if Cs is None else Cs).any()),
        }
    )
    matrix = as_device_training_matrix(X, settings.device, settings.executor)
    if is_device_array(X) or is_device_array(y):
        y = copy_to_host("y", y, matrix.backend)
    if is_device_array(X) or is_device_array(sample_weight):
        sample_weight = copy_to_host("sample_weight", sample_weight, matrix.backend)
    data = build_dataset(matrix, y, sample_weight)
    is_softmax = len(data.targets.classes) > 2 and settings.loss == "log_loss" and settings.multi_class != "ovr"
    check_options(
        {
            "A multilabel y": not isinstance(data.targets, Labels),
            "solver='newton' for a softmax model": is_softmax and settings.solver == "newton",
        }
    )
    return data


def build_binary_datafit(X: DesignMatrix, loss: Loss, signed_loss_weights: Floats) -> DeviceDatafit:
    """Return the counterpart of `BinaryDatafit` for a `DeviceMatrix`."""
    assert isinstance(X, DeviceMatrix)
    is_negative = signed_loss_weights < 0
    rows = DeviceRows.from_host(X, is_negative.astype(np.int32), np.abs(signed_loss_weights))
    return DeviceMarginDatafit(rows, loss, 1, sum_class_weights(signed_loss_weights))


def build_multiclass_datafit(
    X: DesignMatrix, loss: Loss, loss_weights: Floats, labels: Codes, n_scores: int, *, is_one_vs_rest: bool = False
) -> DeviceDatafit:
    """Return the softmax datafit of a `DeviceMatrix`, or the sum of its one-vs-rest datafits."""
    assert isinstance(X, DeviceMatrix)
    datafit_class = DeviceMarginDatafit if is_one_vs_rest else DeviceSoftmaxDatafit
    class_weight_totals = tuple(np.bincount(labels, loss_weights, n_scores).tolist())
    return datafit_class(DeviceRows.from_host(X, labels, loss_weights), loss, n_scores, class_weight_totals)
