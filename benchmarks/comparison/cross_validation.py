"""Compare LogisticRegressionCV with scikit-learn's: ten values of C, five folds, the refit, and the test log-loss."""

import warnings

import numpy as np
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from timing import time_call
from workloads import load_train_test_split

import fastlin

N_C_VALUES = 10
N_C_DECADES = 4
N_FOLDS = 5


def compare_cross_validation(workload: str, sklearn_solver: str, max_log10_c: int) -> None:
    X, X_test, y, y_test = load_train_test_split(workload)
    options = {
        "Cs": np.logspace(max_log10_c - N_C_DECADES, max_log10_c, N_C_VALUES),
        "cv": StratifiedKFold(N_FOLDS),
        "scoring": "neg_log_loss",
    }
    model = fastlin.LogisticRegressionCV(**options)
    dual = sklearn_solver == "liblinear"
    baseline = linear_model.LogisticRegressionCV(solver=sklearn_solver, dual=dual, n_jobs=2, **options)

    fastlin_seconds, _ = time_call(model.fit, X, y)
    fastlin_loss = log_loss(y_test, model.predict_proba(X_test))
    baseline_seconds, _ = time_call(baseline.fit, X, y)
    baseline_loss = log_loss(y_test, baseline.predict_proba(X_test))
    print(
        f"{workload:16}{baseline_seconds / fastlin_seconds:5.1f}x  fastlin {fastlin_seconds:.2f} s,"
        f" {sklearn_solver} {baseline_seconds:.2f} s; log-loss {fastlin_loss:.4f} and {baseline_loss:.4f}"
    )


def main() -> None:
    warnings.simplefilter("ignore")
    compare_cross_validation("imdb", "liblinear", max_log10_c=3)
    compare_cross_validation("flights_table", "newton-cholesky", max_log10_c=1)


if __name__ == "__main__":
    main()
