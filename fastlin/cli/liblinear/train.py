"""The command `fastlin-train`, which has the options and the output of LIBLINEAR's `train`."""

import argparse
import math
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fastlin.cli.paths import get_report_stream, resolve_input, resolve_output
from fastlin.io.atomic import write_atomically
from fastlin.io.liblinear import SOLVERS, write_model

if TYPE_CHECKING:
    from fastlin.cli.liblinear.problem import LiblinearProblem

DEFAULT_SOLVER_TYPE = 1
DEFAULT_SEARCH_SOLVER_TYPE = 2
DEFAULT_C = 1.0
DEFAULT_N_FOLDS = 5
UNSUPPORTED_SOLVER_TYPES = {11: "regression", 12: "regression", 13: "regression", 21: "the one-class SVM"}
EPILOG = """-s is one of:
  0, 7  logistic regression, L2          6  logistic regression, L1
  1, 2  squared hinge, L2                5  squared hinge, L1
  3     hinge, L2                        4  Crammer-Singer multiclass SVM
-wi WEIGHT multiplies C for the class with label i, as in -w1 5 or -w-1 0.2.
"""


def main(arguments: Sequence[str]) -> None:
    """Train and write a model, or cross-validate with `-v`, or search for C with `-C`."""
    options = _build_parser().parse_args(_expand_weight_options(arguments))
    solver_type = options.solver_type
    if solver_type is None:
        solver_type = DEFAULT_SEARCH_SOLVER_TYPE if options.search_c else DEFAULT_SOLVER_TYPE
    _check_options(options, solver_type)
    if options.search_c:
        _search_c(options, solver_type)
    elif options.n_folds:
        _cross_validate(options, solver_type)
    else:
        _train_model(options, solver_type)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fastlin-train",
        description="Train a LIBLINEAR model. The options and output match LIBLINEAR's `train`.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("-s", dest="solver_type", type=int, metavar="TYPE", help="the solver type (default: 1, or 2 with -C)")
    add_argument("-c", dest="C", type=float, metavar="COST", help="the parameter C (default: 1)")
    add_argument(
        "-e",
        dest="epsilon",
        type=float,
        metavar="EPSILON",
        help="the tolerance; the default gives a relative optimality gap of at most 1e-4",
    )
    add_argument(
        "-B",
        dest="bias",
        type=float,
        default=-1,
        metavar="BIAS",
        help="if non-negative, append a constant feature with this value",
    )
    add_argument("-R", dest="unpenalized_bias", action="store_true", help="do not penalise the bias; requires -B 1")
    add_argument(
        "-v",
        dest="n_folds",
        type=int,
        metavar="N",
        help="print the accuracy of N-fold cross-validation instead of writing a model",
    )
    add_argument("-C", dest="search_c", action="store_true", help="search for the best C instead of writing a model")
    add_argument("-m", dest="n_threads", type=int, metavar="THREADS", help="the number of threads (default: all cores)")
    add_argument("-q", dest="quiet", action="store_true", help="print only the results")
    # These belong to the unsupported solver types. They are accepted so that the error is about -s.
    add_argument("-p", "-n", help=argparse.SUPPRESS)
    add_argument(
        "--weight", dest="class_weights", nargs=2, type=float, action="append", default=[], help=argparse.SUPPRESS
    )
    add_argument("training_set_file", help="an svmlight file, or - for standard input")
    add_argument(
        "model_file", nargs="?", help="default: the training file's name followed by .model, in the working directory"
    )
    return parser


def _expand_weight_options(arguments: Sequence[str]) -> list[str]:
    """Rewrite each `-wLABEL` as `--weight LABEL`, because argparse does not support options with variable names."""
    expanded_arguments: list[str] = []
    for argument in arguments:
        match = re.fullmatch(r"-w([+-]?\d+)", argument)
        expanded_arguments += ["--weight", match[1]] if match else [argument]
    return expanded_arguments


def _check_options(options: argparse.Namespace, solver_type: int) -> None:
    if solver_type not in range(len(SOLVERS)):
        description = UNSUPPORTED_SOLVER_TYPES.get(solver_type, "unknown")
        raise ValueError(f"-s {solver_type} is {description}. fastlin supports only the classifiers, -s 0 to 7.")
    for option, value in ("-c", options.C), ("-e", options.epsilon), ("-m", options.n_threads):
        if value is not None and not value > 0:
            raise ValueError(f"{option} must be positive, not {value:g}.")
    # The next two messages are LIBLINEAR's.
    if options.n_folds is not None and options.n_folds < 2:
        raise ValueError("n-fold cross validation: n must >= 2")
    if options.unpenalized_bias and options.bias != 1:
        raise ValueError("To not regularize bias, must specify -B 1 along with -R")


def _read_problem(options: argparse.Namespace, solver_type: int) -> "LiblinearProblem":
    # These imports are deferred so that `--help` and option errors do not wait for NumPy.
    from fastlin._parallel.executor import Executor
    from fastlin.cli.liblinear.problem import LiblinearProblem

    executor = Executor.from_n_jobs(options.n_threads)
    return LiblinearProblem(resolve_input(options.training_set_file), solver_type, options, executor)


def _train_model(options: argparse.Namespace, solver_type: int) -> None:
    model_path = options.model_file or os.path.basename(options.training_set_file) + ".model"
    with write_atomically(resolve_output(model_path, [options.training_set_file])) as model_file:
        model, objective = _read_problem(options, solver_type).solve(options.C or DEFAULT_C)
        write_model(model, model_file)
    if not options.quiet:
        print(f"Objective value = {objective:f}", file=get_report_stream(model_path))


def _cross_validate(options: argparse.Namespace, solver_type: int) -> None:
    problem = _read_problem(options, solver_type)
    accuracy = next(problem.iter_cv_accuracies([options.C or DEFAULT_C], options.n_folds))
    print(f"Cross Validation Accuracy = {100 * accuracy:g}%")


def _search_c(options: argparse.Namespace, solver_type: int) -> None:
    problem = _read_problem(options, solver_type)
    n_folds = options.n_folds or DEFAULT_N_FOLDS
    if options.solver_type is None:
        print(f"Solver not specified. Using -s {solver_type}", file=sys.stderr)
    print(f"Doing parameter search with {n_folds}-fold cross validation.")
    Cs = problem.build_c_grid(options.C)
    best_accuracy = -1.0
    best_c = 0.0
    for C, accuracy in zip(Cs, problem.iter_cv_accuracies(Cs, n_folds), strict=False):
        if not options.quiet:
            print(f"log2c={math.log2(C):7.2f}\trate={100 * accuracy:g}")
        if accuracy > best_accuracy:
            best_accuracy = accuracy
            best_c = C
    print(f"Best C = {best_c:g}  CV accuracy = {100 * best_accuracy:g}%")
