"""Fast linear classifiers that reach a certified optimum on raw data."""

import typing as _typing
from importlib.util import find_spec as _find_spec

import lazy_loader as _lazy_loader

if _find_spec("fastlin._kernels.matrix.simd_dispatch") is None:
    raise ImportError(
        f"fastlin was imported from {__path__[0]}, a source tree without its compiled modules. Install it with"
        " `pip install .` and start Python in another directory, or see CONTRIBUTING.md for an editable install."
    )

from fastlin._kernels.matrix.simd_dispatch import LEVEL as simd_level
from fastlin._utils.pickling import _create_record  # noqa: F401 (pickles name it as fastlin._create_record)
from fastlin.exceptions import ConvergenceWarning, DataConversionWarning, InputError, ModelFileError, NotFittedError

if _typing.TYPE_CHECKING:
    from fastlin import export, io, plot, tables, text
    from fastlin._estimators.generative.fisher import FisherDiscriminant
    from fastlin._estimators.generative.lda import LinearDiscriminantAnalysis
    from fastlin._estimators.generative.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
    from fastlin._estimators.kernel.classifier import KernelClassifier
    from fastlin._estimators.linear.classifier import LinearClassifier
    from fastlin._estimators.linear.logistic import LogisticRegression
    from fastlin._estimators.linear.svm import LinearSVC
    from fastlin._estimators.online.perceptron import Perceptron
    from fastlin._estimators.online.sgd import SGDClassifier
    from fastlin._estimators.online.winnow import Winnow
    from fastlin._estimators.selection.cross_validation import LinearSVCCV, LogisticRegressionCV
    from fastlin._estimators.selection.path import RegularizationPath, regularization_path
    from fastlin._estimators.selection.step_size import StepSearch, search_step_size
    from fastlin._persistence.model_file import load, save

__version__ = "0.1.0"

__all__ = [
    "BernoulliNB",
    "ComplementNB",
    "ConvergenceWarning",
    "DataConversionWarning",
    "FisherDiscriminant",
    "InputError",
    "KernelClassifier",
    "LinearClassifier",
    "LinearDiscriminantAnalysis",
    "LinearSVC",
    "LinearSVCCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "ModelFileError",
    "MultinomialNB",
    "NotFittedError",
    "Perceptron",
    "RegularizationPath",
    "SGDClassifier",
    "StepSearch",
    "Winnow",
    "export",
    "io",
    "load",
    "plot",
    "regularization_path",
    "save",
    "search_step_size",
    "simd_level",
    "tables",
    "text",
]

# Names are imported on first use, so that a command loads only what it needs. `attach_stub` would avoid listing them a
# second time, but parsing the stub slows down `import fastlin` and the start of every command.
__getattr__, _, _ = _lazy_loader.attach(
    __name__,
    submodules=["export", "io", "plot", "tables", "text"],
    submod_attrs={
        "_estimators.generative.fisher": ["FisherDiscriminant"],
        "_estimators.generative.lda": ["LinearDiscriminantAnalysis"],
        "_estimators.generative.naive_bayes": ["BernoulliNB", "ComplementNB", "MultinomialNB"],
        "_estimators.kernel.classifier": ["KernelClassifier"],
        "_estimators.linear.classifier": ["LinearClassifier"],
        "_estimators.linear.logistic": ["LogisticRegression"],
        "_estimators.linear.svm": ["LinearSVC"],
        "_estimators.online.perceptron": ["Perceptron"],
        "_estimators.online.sgd": ["SGDClassifier"],
        "_estimators.online.winnow": ["Winnow"],
        "_estimators.selection.cross_validation": ["LinearSVCCV", "LogisticRegressionCV"],
        "_estimators.selection.path": ["RegularizationPath", "regularization_path"],
        "_estimators.selection.step_size": ["StepSearch", "search_step_size"],
        "_persistence.model_file": ["load", "save"],
    },
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
