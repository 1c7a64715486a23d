"""The command `fastlin export`."""

import argparse

import fastlin
from fastlin.cli.paths import resolve_output
from fastlin.export import to_liblinear, to_onnx
from fastlin.export.checks import has_preprocessing
from fastlin.io.atomic import write_atomically


def main(options: argparse.Namespace) -> None:
    """Write MODEL in ONNX or LIBLINEAR format."""
    model = fastlin.load(options.model)
    output = resolve_output(options.output, [options.model])
    if options.weights_only:
        model.preprocessor_ = None
    elif has_preprocessing(model):
        raise ValueError(
            "The export format cannot represent the model's preprocessing of text or tables. To export only the"
            " coefficients, and compute the features elsewhere, pass --weights-only."
        )

    default_format = "onnx" if options.output.lower().endswith(".onnx") else "liblinear"
    if (options.to or default_format) == "liblinear":
        to_liblinear(model, output, labels_only=options.labels_only)
    else:
        onnx_model = to_onnx(model, input_dtype=options.input_dtype)
        with write_atomically(output) as file:
            file.write(onnx_model.SerializeToString())
