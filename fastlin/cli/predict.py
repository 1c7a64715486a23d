"""The command `fastlin predict`."""

import argparse
import re
import sys

import numpy as np

from fastlin._kernels.parsing.decimals import format_lines
from fastlin._kernels.prediction.decision import LABELS, PROBABILITIES
from fastlin._prediction.predictor import Predictor
from fastlin._utils.arrays import Codes, Floats
from fastlin.cli.inputs import format_class_labels, iter_input_batches, load_model
from fastlin.cli.paths import resolve_output
from fastlin.cli.progress import count_rows
from fastlin.cli.thresholds import format_threshold, get_threshold_option
from fastlin.io.streams import open_for_writing
from fastlin.io.table_files import infer_format
from fastlin.tables.column import Column
from fastlin.tables.table_view import TableView

NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# A position at which a spreadsheet could start a formula: before =, +, - or @, or their full-width forms. This includes
# positions inside the text, because a spreadsheet that splits at semicolons or tabs does so even between quotes.
FORMULA_START_PATTERN = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+@\uff1d\uff0b\uff0d\uff20-])|^(?=[\t\r])")
SPECIAL_CHARACTER_PATTERN = re.compile(r'[",;\t\r\n]')


def main(options: argparse.Namespace) -> None:
    """Write the predicted label and the probabilities or scores of each row of DATA."""
    output_format = infer_format(options.output)
    if output_format == "parquet":
        raise ValueError(f"predict writes CSV or TSV, so it cannot write {options.output}.")
    delimiter = b"\t" if output_format == "tsv" else b","
    model = load_model(options)
    predictor = model.get_predictor()
    class_labels = format_class_labels(model)
    if get_threshold_option(options) and not options.quiet:
        print(format_threshold(predictor, class_labels), file=sys.stderr)
    class_cells = [escape_cell(label) for label in class_labels]
    decision = predictor.build_index_decision(np.int32)
    column_names = [
        "label",
        *_get_value_column_names(class_labels, decision.has_link, decision.n_scores),
        *options.keep,
    ]

    # The header is written with the first batch, so nothing is printed if the data does not match the model.
    pending_header = delimiter.join(map(escape_cell, column_names)) + b"\n"
    with (
        open_for_writing(resolve_output(options.output, (options.data, options.model))) as file,
        count_rows("predicting", options.quiet) as add_progress,
    ):
        for batch in iter_input_batches(model, options):
            scores = model.decision_function(batch.features).reshape(-1, decision.n_scores)
            values = decision.apply(scores, PROBABILITIES) if decision.has_link else scores
            if predictor.scheme == "multilabel":
                label_cells = _format_multilabel_cells(predictor, scores)
                codes = np.arange(len(label_cells), dtype=np.int32)
            else:
                label_cells = class_cells
                codes = decision.apply(scores, LABELS)
            if options.keep:
                lines = _format_lines_with_columns(label_cells, codes, values, batch.table, options.keep, delimiter)
            else:
                lines = format_lines(label_cells, codes, values.ravel(), delimiter)
            file.write(pending_header + lines)
            pending_header = b""
            add_progress(len(scores))
        file.write(pending_header)


def escape_cell(text: str) -> bytes:
    """Encode `text` as a CSV cell, with quotes if necessary, and with an apostrophe to prevent formula injection."""
    if not NUMBER_PATTERN.fullmatch(text):
        text = FORMULA_START_PATTERN.sub(r"\1'", text)
    if SPECIAL_CHARACTER_PATTERN.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="backslashreplace")


def _get_value_column_names(class_labels: list[str], has_probabilities: bool, n_scores: int) -> list[str]:
    if has_probabilities:
        return [f"p_{label}" for label in class_labels]
    if n_scores > 1:
        return [f"score_{label}" for label in class_labels]
    return ["score"]


def _format_multilabel_cells(predictor: Predictor, scores: Floats) -> list[bytes]:
    """Return a cell for each row, with the indices of its predicted labels joined by commas."""
    return [escape_cell(",".join(map(str, np.flatnonzero(row)))) for row in scores > predictor.threshold]


def _format_lines_with_columns(
    label_cells: list[bytes],
    codes: Codes,
    values: Floats,
    table: TableView | None,
    column_names: list[str],
    delimiter: bytes,
) -> bytes:
    """Return the lines of `format_lines`, each followed by its cells from the columns `column_names` of `table`."""
    if table is None:
        raise ValueError("--keep requires DATA to be a table.")
    columns = [Column.from_name(table, name).to_texts() for name in column_names]
    # A label may contain a line break, so the values are formatted without labels before they are split into lines.
    value_lines = format_lines([b""] * len(label_cells), codes, values.ravel(), delimiter).splitlines()
    lines = [
        delimiter.join([label_cells[code] + value_line, *map(escape_cell, texts)]) + b"\n"
        for code, value_line, *texts in zip(codes.tolist(), value_lines, *columns, strict=True)
    ]
    return b"".join(lines)
