"""Compare the RBF SVM at C=10, fit plus predict, with the exact SVMs of scikit-learn-intelex and scikit-learn."""

import argparse
import time

from sklearn import svm
from sklearnex.svm import SVC as IntelexSVC
from workloads import load_train_test_split

import fastlin

MODEL_FACTORIES = {
    "fastlin": lambda: fastlin.KernelClassifier(fastlin.LinearSVC(C=10)),
    "intelex": lambda: IntelexSVC(C=10),
    "sklearn": lambda: svm.SVC(C=10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", help="workload names, such as letter and fashion")
    parser.add_argument("--libraries", nargs="+", choices=MODEL_FACTORIES, default=list(MODEL_FACTORIES))
    args = parser.parse_args()
    for workload in args.workloads:
        X, X_test, y, y_test = load_train_test_split(workload)
        for library in args.libraries:
            make_model = MODEL_FACTORIES[library]
            start = time.perf_counter()
            accuracy = make_model().fit(X, y).score(X_test, y_test)
            seconds = time.perf_counter() - start
            print(f"{workload:10}{library:10}{seconds:8.2f} s, accuracy {accuracy:.4f}", flush=True)


if __name__ == "__main__":
    main()
