"""The argument parser of `fastlin`. A subcommand's module is imported only when it runs, so `--help` is fast."""

import argparse
import importlib
import re
from collections.abc import Sequence

import fastlin

MODELS = {
    "logistic": "LogisticRegression",
    "svm": "LinearSVC",
    "perceptron": "Perceptron",
    "winnow": "Winnow",
    "sgd": "SGDClassifier",
    "multinomial-nb": "MultinomialNB",
    "bernoulli-nb": "BernoulliNB",
    "complement-nb": "ComplementNB",
    "lda": "LinearDiscriminantAnalysis",
    "fisher": "FisherDiscriminant",
    "linear": "LinearClassifier",
    "kernel": "KernelClassifier",
}
MODEL_ALIASES = {
    "nb": "MultinomialNB",
    "naive-bayes": "MultinomialNB",
    "svc": "LinearSVC",
    "logreg": "LogisticRegression",
}
TRAINING_FORMATS = ("csv", "tsv", "parquet", "svmlight")
SIZE_UNIT_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
EPILOG = """examples:
  fastlin train reviews.csv --label sentiment -o reviews.fastlin
  fastlin predict reviews.fastlin new.csv -o predictions.csv
  fastlin eval reviews.fastlin test.csv --plot curves.png
  fastlin explain reviews.fastlin new.csv --row 3

A file without the extension .csv, .tsv or .parquet is read as svmlight, unless
--format is specified. The path - means standard input or standard output. The
exit code is 0 for success, 1 for invalid data or a file error, and 2 for
invalid command-line arguments."""


def main(arguments: Sequence[str]) -> None:
    """Parse the command line and run the subcommand."""
    options = _build_parser().parse_args(arguments)
    importlib.import_module(f"fastlin.cli.{options.module}").main(options)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fastlin",
        description="Train and apply linear classifiers on tables, text and svmlight files.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"fastlin {fastlin.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, *, module: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = subparsers.add_parser(name, help=summary, description=description, allow_abbrev=False)
        subparser.set_defaults(module=module)
        return subparser

    _add_train_arguments(add_command("train", "fit a model to a data file and save it", module="train"))
    _add_predict_arguments(add_command("predict", "write predicted labels and probabilities as CSV", module="predict"))
    _add_eval_arguments(add_command("eval", "evaluate a model on labelled data", module="evaluate"))
    _add_explain_arguments(add_command("explain", "list the top features, or explain predictions", module="explain"))
    _add_export_arguments(add_command("export", "convert a model to ONNX or LIBLINEAR format", module="export"))
    return parser


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument(
        "--label", metavar="COLUMN", help="the label column of a table (default: label, target, class or y)"
    )
    _add_column_arguments(_add_data_arguments(parser, TRAINING_FORMATS))
    _add_out_of_core_arguments(parser.add_argument_group("out-of-core training"))
    _add_text_arguments(parser.add_argument_group("text vectorisation"))
    _add_estimator_arguments(parser.add_argument_group("model"))


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_file_argument(parser)
    parser.add_argument(
        "-o", "--output", default="-", metavar="OUT.csv", help="a .csv or .tsv file (default: standard output)"
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this input column, such as an ID, to the output; may be repeated",
    )
    _add_prediction_input_arguments(parser)


def _add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_file_argument(parser)
    parser.add_argument("--label", metavar="COLUMN", help="the label column (default: the same as in training)")
    parser.add_argument("--positive", metavar="LABEL", help="the positive class for a binary model's metrics")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--plot",
        metavar="FILE",
        help="plot the confusion matrix and the ROC and precision-recall curves to a .png, .svg or .pdf file",
    )
    _add_prediction_input_arguments(parser)


def _add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_file_argument(parser)
    parser.add_argument(
        "--row",
        type=_parse_positive_integer,
        action="append",
        help="explain this row of DATA, counted from 1; may be repeated (default: the first 10 rows)",
    )
    parser.add_argument("--sentence", help="explain the prediction for this text")
    parser.add_argument(
        "-k", "--top", type=_parse_positive_integer, default=10, help="the number of features per class (default: 10)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    _add_prediction_input_arguments(parser, is_data_optional=True)


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model_file_argument(parser)
    add_argument = parser.add_argument
    add_argument("-o", "--output", required=True, metavar="FILE", help="the file to write")
    add_argument(
        "--to",
        "--format",
        choices=("onnx", "liblinear"),
        help="the output format (default: onnx if FILE has the extension .onnx, otherwise liblinear)",
    )
    add_argument(
        "--input-dtype",
        choices=("auto", "float32", "float64"),
        default="auto",
        help="the type of the ONNX input (default: float32, unless that would change the predictions)",
    )
    add_argument("--weights-only", action="store_true", help="omit the preprocessing, which neither format can store")
    add_argument("--labels-only", action="store_true", help="omit probabilities that LIBLINEAR cannot compute")


def _add_model_file_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file from `fastlin train` or fastlin.save")


def _add_data_arguments(
    parser: argparse.ArgumentParser, formats: Sequence[str], *, is_data_optional: bool = False
) -> argparse._ArgumentGroup:
    """Add DATA and the options of every command that reads it. Return the group of input options."""
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="?" if is_data_optional else None,
        help="a CSV, TSV, Parquet or svmlight file, or - for standard input",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="suppress the report and the progress bar")
    parser.add_argument("-j", "--jobs", type=_parse_positive_integer, help="the number of threads (default: all cores)")
    group = parser.add_argument_group("input")
    add_argument = group.add_argument
    add_argument("--format", choices=formats, help="the format of DATA (default: inferred from the file extension)")
    add_argument("--encoding", default="utf-8-sig", help="the encoding of a text file (default: UTF-8)")
    add_argument("--delimiter", type=_parse_delimiter, help="the field delimiter (default: inferred from the header)")
    add_argument(
        "--decimal", choices=".,", metavar="{.|,}", help="the decimal separator, for ambiguous numbers such as 1,234"
    )
    add_argument("--no-quotes", action="store_true", help="treat quotes as ordinary characters, as many TSV files do")
    return group


def _add_prediction_input_arguments(parser: argparse.ArgumentParser, *, is_data_optional: bool = False) -> None:
    group = _add_data_arguments(parser, (*TRAINING_FORMATS, "text"), is_data_optional=is_data_optional)
    group.add_argument("--text", metavar="COLUMN", help="the text column, for a text model that was built in Python")
    _add_threshold_arguments(parser)


def _add_threshold_arguments(container: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    add_argument = container.add_mutually_exclusive_group().add_argument
    add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="predict the second class above this decision score, which is the log-odds for logistic regression",
    )
    add_argument(
        "--probability-threshold", type=float, metavar="P", help="predict the second class above this probability"
    )


def _add_column_arguments(group: argparse._ArgumentGroup) -> None:
    add_argument = group.add_argument
    add_argument(
        "--index-base",
        type=int,
        choices=(0, 1),
        help="the first feature index of an svmlight file (default: 1, unless the file contains an index 0)",
    )
    add_argument("--weight", metavar="COLUMN", help="the column of sample weights")
    for column_type in "numeric", "categorical", "text":
        help_text = f"read this column as {column_type}; may be repeated"
        add_argument(f"--{column_type}", action="append", default=[], metavar="COLUMN", help=help_text)
    add_argument("--ignore", action="append", default=[], metavar="COLUMN", help="ignore this column; may be repeated")
    add_argument(
        "--scale",
        action=argparse.BooleanOptionalAction,
        help="scale each numeric column to the range 0 to 1"
        " (default: only for a kernel model, if the column ranges differ by more than a factor of 10)",
    )


def _add_out_of_core_arguments(group: argparse._ArgumentGroup) -> None:
    add_argument = group.add_argument
    add_argument(
        "--memory",
        type=_parse_size,
        metavar="SIZE",
        help="a memory limit such as 2G; data that might exceed it is streamed from disk",
    )
    add_argument(
        "--cache-dir", metavar="DIRECTORY", help="the directory of the disk cache (default: the temporary directory)"
    )
    add_argument("--scheduler", metavar="ADDRESS", help="fit on the workers of the Dask cluster at this address")


def _add_text_arguments(group: argparse._ArgumentGroup) -> None:
    add_argument = group.add_argument
    add_argument(
        "--ngrams",
        type=_parse_ngram_range,
        default=(1, 1),
        metavar="N|M-N",
        help="the range of n-gram lengths; 2 means unigrams and bigrams (default: 1)",
    )
    add_argument(
        "--analyzer",
        choices=("word", "char", "char_wb"),
        default="word",
        help="the unit of an n-gram (default: word); for DNA 6-mers, use char with --ngrams 6-6",
    )
    add_argument(
        "--min-df",
        type=_parse_positive_integer,
        default=1,
        metavar="N",
        help="drop terms that occur in fewer than N documents",
    )
    add_argument("--stop-words", choices=("english",), help="remove the stop words of this language")


def _add_estimator_arguments(group: argparse._ArgumentGroup) -> None:
    add_argument = group.add_argument
    add_argument(
        "--model",
        type=_parse_model_name,
        default="logistic",
        metavar="NAME",
        help=f"{', '.join(MODELS)} (default: logistic)",
    )
    add_argument(
        "--kernel",
        choices=("rbf", "poly", "laplacian", "chi2", "linear"),
        help="apply a kernel, which makes the model non-linear",
    )
    add_argument(
        "--cv",
        type=int,
        nargs="?",
        const=5,
        metavar="FOLDS",
        help="cross-validate (default: 5 folds), and select C unless it is specified",
    )
    add_argument("-C", "-c", "--C", type=float, help="the inverse of the regularisation strength (default: 1)")
    add_argument("--l1-ratio", type=float, help="the L1 fraction of the elastic-net penalty")
    add_argument("--max-features", type=int, metavar="N", help="select at most N features")
    add_argument("--loss", help="the loss function, such as hinge, squared_hinge or log_loss")
    add_argument(
        "--alpha",
        type=float,
        help="the regularisation strength of SGD, 1/C of logistic regression, or the smoothing of naive Bayes",
    )
    add_argument("--class-weight", type=_parse_class_weight, metavar="balanced|LABEL=W,...", help="the class weights")
    add_argument(
        "--probability", action="store_const", const=True, help="calibrate probabilities for a model that has none"
    )
    _add_threshold_arguments(group)
    add_argument("--tol", type=float, help="the convergence tolerance (default: 1e-4)")
    add_argument("--max-iter", type=int, help="the maximum number of iterations")
    add_argument("--seed", type=int, dest="random_state", metavar="SEED", help="the random seed")
    add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set any other parameter of the estimator; may be repeated",
    )


def _parse_model_name(text: str) -> str:
    """Return the name of an estimator class, given that name or an alias. Case and punctuation are ignored."""

    def normalize(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    for alias, class_name in (MODELS | MODEL_ALIASES).items():
        if normalize(text) in (normalize(alias), normalize(class_name)):
            return class_name
    raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(MODELS)}")


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parse_delimiter(text: str) -> str:
    return "\t" if text in (r"\t", "tab") else text


def _parse_size(text: str) -> float:
    """Return the number of bytes in a size such as "500M", "1.5 GB" or "2GiB". All units are powers of 1024."""
    match = re.fullmatch(r"(?P<number>\d+(?:\.\d+)?) ?(?P<unit>[kmgt]?)(?:i?b)?", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 2G")
    return float(match["number"]) * SIZE_UNIT_BYTES[match["unit"]]


def _parse_ngram_range(text: str) -> tuple[int, int]:
    """Parse "M-N" or "M,N" as (M, N), and "N" as (1, N)."""
    min_length, _, max_length = text.replace(",", "-").rpartition("-")
    return _parse_positive_integer(min_length or "1"), _parse_positive_integer(max_length)


def _parse_class_weight(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
        return {label: float(weight) for label, weight in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither 'balanced' nor a list such as fraud=10,ok=1") from None
