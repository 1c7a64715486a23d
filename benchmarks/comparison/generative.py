"""Compare the speed of naive Bayes and LDA with scikit-learn's, and measure memory and accuracy with missing values."""

import warnings
from typing import Any

import numpy as np
from sklearn import datasets, discriminant_analysis, naive_bayes
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from timing import measure_peak_bytes, print_comparison, time_interleaved
from workloads import load_workload

import fastlin

MISSING_FRACTION = 0.3
# Each entry is (class name, workload, constructor arguments).
SPEED_CASES: list[tuple[str, str, dict[str, Any]]] = [
    ("MultinomialNB", "imdb", {}),
    ("MultinomialNB", "wordnet", {}),
    ("ComplementNB", "wordnet", {}),
    ("BernoulliNB", "flights", {}),
    ("BernoulliNB", "fashion", {"binarize": 0.3}),
    ("LinearDiscriminantAnalysis", "fashion", {"solver": "lsqr"}),
    ("LinearDiscriminantAnalysis", "credit", {"solver": "lsqr", "shrinkage": 0.1}),
    ("LinearDiscriminantAnalysis", "flights_table", {}),
]


def compare_fit_speed(class_name: str, workload: str, options: dict[str, Any]) -> None:
    X, y = load_workload(workload)
    sklearn_module = naive_bayes if class_name.endswith("NB") else discriminant_analysis
    model = getattr(fastlin, class_name)(**options)
    baseline = getattr(sklearn_module, class_name)(**options)
    seconds = time_interleaved(lambda: model.fit(X, y), lambda: baseline.fit(X, y), n_rounds=3)
    peak_bytes, _ = measure_peak_bytes(model.fit, X, y)
    agreement = (model.predict(X) == baseline.predict(X)).mean()
    print_comparison(
        f"{class_name} {workload}", seconds, f"peak {peak_bytes / 1e6:.1f} MB, prediction agreement {agreement:.4f}"
    )


def format_cross_validation_scores(model: Any, X: np.ndarray, y: np.ndarray) -> str:
    """Return the mean accuracy and log-loss over five folds."""
    splitter = StratifiedKFold(5, shuffle=True, random_state=0)
    cv_results = cross_validate(model, X, y, cv=splitter, scoring=("accuracy", "neg_log_loss"))
    return f"{cv_results['test_accuracy'].mean():.3f}, {-cv_results['test_neg_log_loss'].mean():.2f}"


def compare_missing_value_handling(class_name: str, dataset_name: str, **options: Any) -> None:
    """Compare marginalisation with mean imputation, after removing random values from training and test rows."""
    if dataset_name == "letter":
        X, y = load_workload(dataset_name)
    else:
        X, y = getattr(datasets, f"load_{dataset_name}")(return_X_y=True)
    is_missing = np.random.default_rng(0).random(X.shape) < MISSING_FRACTION
    X_incomplete = np.where(is_missing, np.nan, X)
    model = getattr(fastlin, class_name)(**options)
    complete = format_cross_validation_scores(model, X, y)
    marginalized = format_cross_validation_scores(model, X_incomplete, y)
    imputed = format_cross_validation_scores(make_pipeline(SimpleImputer(), model), X_incomplete, y)
    print(
        f"{class_name} {dataset_name}: complete {complete}; marginalised {marginalized}; imputed {imputed}", flush=True
    )


def main() -> None:
    warnings.simplefilter("ignore")
    for class_name, workload, options in SPEED_CASES:
        compare_fit_speed(class_name, workload, options)
    for dataset_name in "breast_cancer", "wine", "digits", "letter":
        compare_missing_value_handling("LinearDiscriminantAnalysis", dataset_name)
    compare_missing_value_handling("MultinomialNB", "digits")
    compare_missing_value_handling("BernoulliNB", "digits", binarize=7)


if __name__ == "__main__":
    main()
