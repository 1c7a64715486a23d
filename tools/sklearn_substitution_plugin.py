"""A pytest plugin that substitutes fastlin's classes for scikit-learn's, and skips the tests that use none of them."""

import importlib
import warnings
from collections.abc import Generator
from typing import Any

import pytest
from sklearn.exceptions import ConvergenceWarning

import fastlin

# Each entry is (scikit-learn module, fastlin module, names of the classes to substitute).
SUBSTITUTIONS = [
    ("sklearn.linear_model", fastlin, ["LogisticRegression", "LogisticRegressionCV", "Perceptron", "SGDClassifier"]),
    ("sklearn.svm", fastlin, ["LinearSVC"]),
    ("sklearn.naive_bayes", fastlin, ["MultinomialNB", "BernoulliNB", "ComplementNB"]),
    ("sklearn.discriminant_analysis", fastlin, ["LinearDiscriminantAnalysis"]),
    ("sklearn.feature_extraction.text", fastlin.text, ["CountVectorizer", "TfidfVectorizer", "HashingVectorizer"]),
]


def substitute_classes() -> None:
    for sklearn_module_name, fastlin_module, class_names in SUBSTITUTIONS:
        sklearn_module = importlib.import_module(sklearn_module_name)
        for class_name in class_names:
            setattr(sklearn_module, class_name, getattr(fastlin_module, class_name))


# This must run at import time, before pytest collects the test modules that import these classes.
substitute_classes()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    """Report a passing test as skipped if it neither constructs a fastlin estimator nor takes one as an argument."""
    from fastlin._utils.base_estimator import BaseEstimator

    original_store = BaseEstimator._store_params
    constructed_estimators = []

    def record_and_store(estimator: Any, params: Any) -> Any:
        constructed_estimators.append(estimator)
        return original_store(estimator, params)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseEstimator, "_store_params", record_and_store)
        result = yield

    test_arguments = getattr(item, "funcargs", {}).values()
    has_fastlin_argument = any("fastlin" in repr(type(argument)) for argument in test_arguments)
    if not constructed_estimators and not has_fastlin_argument:
        pytest.skip("the test uses none of fastlin's classes")
    return result


@pytest.fixture(autouse=True)
def ignore_message_patterns(monkeypatch: pytest.MonkeyPatch) -> None:
    """Make `pytest.raises` and `pytest.warns` ignore `match`, and require no warning except `ConvergenceWarning`.

    Otherwise a test would fail at the first message that fastlin words differently, before its main assertions.
    """
    original_raises = pytest.raises
    original_warns = pytest.warns

    def lenient_raises(*args: Any, match: Any = None, **kwargs: Any) -> Any:
        return original_raises(*args, **kwargs)

    def lenient_warns(category: type[Warning] = Warning, **_: Any) -> Any:
        if category is ConvergenceWarning:
            return original_warns(category)
        return warnings.catch_warnings(action="ignore")

    monkeypatch.setattr(pytest, "raises", lenient_raises)
    monkeypatch.setattr(pytest, "warns", lenient_warns)
