"""LIBLINEAR's text format for models. This module does not import NumPy, because `fastlin-predict` uses it."""

import math
import os
from typing import Any, BinaryIO, NamedTuple

from fastlin._kernels.parsing.decimals import format_lines, parse_floats
from fastlin.exceptions import ModelFileError
from fastlin.io.atomic import Path, write_atomically

# LIBLINEAR's solvers in the order of its option -s, with the arguments of LinearClassifier for the same objective.
SOLVERS: dict[str, dict[str, object]] = {
    "L2R_LR": {"loss": "log_loss"},
    "L2R_L2LOSS_SVC_DUAL": {"loss": "squared_hinge"},
    "L2R_L2LOSS_SVC": {"loss": "squared_hinge"},
    "L2R_L1LOSS_SVC_DUAL": {"loss": "hinge"},
    "MCSVM_CS": {"loss": "hinge", "multi_class": "crammer_singer"},
    "L1R_L2LOSS_SVC": {"loss": "squared_hinge", "l1_ratio": 1.0},
    "L1R_LR": {"loss": "log_loss", "l1_ratio": 1.0},
    "L2R_LR_DUAL": {"loss": "log_loss"},
}
UNSUPPORTED_TASKS = {"_SVR": "regression", "ONECLASS": "one-class"}  # by a substring of the solver's name
HEADER_KEYS = ("solver_type", "nr_class", "label", "nr_feature", "bias", "rho")
MAX_HEADER_LINES = 100
MAX_HEADER_LINE_BYTES = 2**24
MAX_ABS_LABEL = 2**31
WEIGHTS_PER_WRITE = 2**16  # bounds the memory for formatted text


class LiblinearModel(NamedTuple):
    """The content of a LIBLINEAR model file.

    Attributes
    ----------
    solver : str
        A key of `SOLVERS`.
    labels : list of int
        In a binary model, a positive score predicts the first label.
    bias : float
        The value of a constant feature that is appended to each row. A negative value means that there is none.
    weights : flat float64 buffer
        The `n_scores` weights of each feature in turn, and then those of the bias feature.
    """

    solver: str
    labels: list[int]
    bias: float
    weights: Any

    @property
    def n_scores(self) -> int:
        return 1 if len(self.labels) == 2 and self.solver != "MCSVM_CS" else len(self.labels)


def write_model(model: LiblinearModel, path: Path | BinaryIO) -> None:
    """Write `model` atomically, with weights that read back to the same bits."""
    n_scores = model.n_scores
    n_lines = len(model.weights) // n_scores
    n_features = n_lines - 1 if model.bias >= 0 else n_lines
    header = (
        f"solver_type {model.solver}\n"
        f"nr_class {len(model.labels)}\n"
        f"label {' '.join(map(str, model.labels))}\n"
        f"nr_feature {n_features}\n"
        f"bias {model.bias:.17g}\n"
        "w\n"
    )
    lines_per_write = 1 + WEIGHTS_PER_WRITE // n_scores
    with write_atomically(path) as file:
        file.write(header.encode())
        for start in range(0, n_lines, lines_per_write):
            weights = model.weights[start * n_scores : (start + lines_per_write) * n_scores]
            line_codes = memoryview(bytes(4 * len(weights) // n_scores)).cast("i")  # one int32 zero per line
            file.write(format_lines(None, line_codes, weights, b" "))


def read_model(path: Path) -> LiblinearModel:
    """Read a classifier's model file, or raise `ModelFileError`."""
    file_name = os.fsdecode(path)
    with open(path, "rb") as file:
        header, has_weights = _read_header(file, file_name)
        weights_text = file.read() if has_weights else b""
    solver = header["solver_type"]
    if solver not in SOLVERS:
        task = next((task for substring, task in UNSUPPORTED_TASKS.items() if substring in solver), "unknown")
        raise ModelFileError(
            f"{file_name!r} holds a model of {task} type, {solver!r:.40}. fastlin reads only classifiers."
        )
    try:
        return _parse_model(header, weights_text)
    except KeyError as error:
        raise ModelFileError(f"{file_name!r} is corrupt: it has no line {error}.") from None
    except ValueError as error:
        raise ModelFileError(f"{file_name!r} is corrupt: {error!s:.200}.") from None


def _read_header(file: BinaryIO, file_name: str) -> tuple[dict[str, str], bool]:
    """Return the text after each key of the header, and whether the header ended with the line "w"."""
    not_a_model = ModelFileError(f"{file_name!r} is not a LIBLINEAR model file.")
    header: dict[str, str] = {}
    for _ in range(MAX_HEADER_LINES):
        try:
            key, *values = file.readline(MAX_HEADER_LINE_BYTES).decode("utf-8-sig").split() or [""]
        except UnicodeDecodeError:
            raise not_a_model from None
        if key and key not in HEADER_KEYS:
            break
        header[key] = " ".join(values)
    if "solver_type" not in header:
        raise not_a_model
    return header, key == "w"


def _parse_model(header: dict[str, str], weights_text: bytes) -> LiblinearModel:
    n_classes = int(header["nr_class"])
    n_features = int(header["nr_feature"])
    labels = [int(label) for label in header["label"].split()]
    bias = float(header["bias"])
    has_one_label_per_class = n_classes > 0 and len(labels) == len(set(labels)) == n_classes
    if not has_one_label_per_class or max(map(abs, labels)) > MAX_ABS_LABEL or n_features < 0:
        raise ValueError(f"it lists the labels {labels!r:.80} for {n_classes} classes and {n_features} features")

    weights = parse_floats(weights_text)
    model = LiblinearModel(header["solver_type"], labels, bias, weights)
    n_lines = n_features + 1 if bias >= 0 else n_features
    ends_within_number = len(weights) > 0 and not weights_text[-1:].isspace()
    if len(weights) != n_lines * model.n_scores or ends_within_number:
        raise ValueError(
            f"it is truncated or too long, with {len(weights):,} weights for {n_lines:,} by {model.n_scores:,}"
        )
    if not math.isfinite(bias):
        raise ValueError("its bias is not a finite number")
    return model
