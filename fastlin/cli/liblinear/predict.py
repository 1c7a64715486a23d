"""The command `fastlin-predict`, which has the options and the output of LIBLINEAR's `predict`.

It must not import NumPy, because that would take longer than a typical prediction.
"""

import argparse
from array import array
from collections.abc import Sequence

from fastlin._kernels.parsing.decimals import format_lines
from fastlin._parallel.executor import Executor
from fastlin.cli.paths import get_report_stream, resolve_input, resolve_output
from fastlin.exceptions import InputError
from fastlin.io.atomic import write_atomically
from fastlin.io.liblinear import SOLVERS, LiblinearModel, read_model
from fastlin.io.streams import get_source_name, open_for_reading
from fastlin.io.svmlight.chunks import iter_parsed_chunks

PROBABILITY_DIGITS = 6  # significant digits, as in LIBLINEAR's "%g"
NAN_SCORE_CODE = -1  # the class index that `predict_liblinear` returns for a score of NaN


def main(arguments: Sequence[str]) -> None:
    """Write the prediction for each row of the test file, and print the accuracy."""
    options = _build_parser().parse_args(arguments)
    model = read_model(options.model_file)
    if options.probabilities and SOLVERS[model.solver]["loss"] != "log_loss":
        raise ValueError("probability output is only supported for logistic regression")
    n_correct, n_samples = _write_predictions(model, options, Executor.from_n_jobs(None))
    if not options.quiet:
        percentage = 100 * n_correct / max(n_samples, 1)
        print(f"Accuracy = {percentage:g}% ({n_correct}/{n_samples})", file=get_report_stream(options.output_file))


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fastlin-predict", description="Apply a LIBLINEAR model. The options and output match LIBLINEAR's `predict`."
    )
    add_argument = parser.add_argument
    add_argument(
        "-b",
        dest="probabilities",
        type=int,
        choices=(0, 1),
        default=0,
        help="1 also writes probabilities, and requires logistic regression (default: 0)",
    )
    add_argument("-q", dest="quiet", action="store_true", help="do not print the accuracy")
    add_argument("test_file", help="an svmlight file, or - for standard input")
    add_argument("model_file", help="a model file from fastlin-train or LIBLINEAR")
    add_argument("output_file", help="the file for the predicted labels, or - for standard output")
    return parser


def _write_predictions(model: LiblinearModel, options: argparse.Namespace, executor: Executor) -> tuple[int, int]:
    """Write the output file, and return the number of correct predictions and the number of samples."""
    label_values = array("d", model.labels)
    label_strings = [b"%d" % label for label in model.labels]
    source = resolve_input(options.test_file)
    n_correct = 0
    n_samples = 0
    with (
        open_for_reading(source) as test_file,
        write_atomically(resolve_output(options.output_file, (options.test_file, options.model_file))) as output_file,
    ):
        if options.probabilities:
            output_file.write(b"labels " + b" ".join(label_strings) + b"\n")
        for parsed in iter_parsed_chunks(test_file, get_source_name(source), executor):
            parsed.check_index_base(1)
            codes, probabilities, n_correct_in_chunk = parsed.chunk.predict_liblinear(
                model.weights, model.n_scores, model.bias, label_values, options.probabilities
            )
            try:
                lines = format_lines(label_strings, codes, probabilities, b" ", PROBABILITY_DIGITS)
            except IndexError:
                row_index = codes.tolist().index(NAN_SCORE_CODE)
                raise InputError("the row's score is NaN.", parsed.locate_row(row_index)) from None
            output_file.write(lines)
            n_correct += n_correct_in_chunk
            n_samples += parsed.chunk.n_rows
    return n_correct, n_samples
