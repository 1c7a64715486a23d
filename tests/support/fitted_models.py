"""Small fitted models that cover every estimator, and the data that they were fitted on."""

import functools
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp
import synthetic_data

import fastlin as fl

_POISSON_RATES = np.exp(synthetic_data.make_dense(90, 6)[0] / 2 + 0.5)
COUNTS = np.random.default_rng(0).poisson(_POISSON_RATES).astype(float)
# The feature names include non-ASCII text, HTML, whitespace and mathtext.
NAMES = ["age", "débt", "<b>", "a b", "$x$", "z"]
_BINARY_CODES = synthetic_data.make_binary_labels(COUNTS @ [1, -1, 2, 0, 1, -2], np.random.default_rng(1))
Y_BINARY = np.array(["no", "yes"])[_BINARY_CODES]
Y_MULTICLASS = np.array([3, 5, 8, 13])[synthetic_data.make_multiclass_labels(COUNTS, 4)]
Y_MULTILABEL = np.column_stack([Y_BINARY == "yes", Y_MULTICLASS == 8, Y_MULTICLASS > 4]).astype(int)
COUNTS_WITH_NAN = np.where(np.random.default_rng(2).random(COUNTS.shape) < 0.15, np.nan, COUNTS)
THREE_EPOCHS = {"tol": None, "max_iter": 3}

ESTIMATOR_FACTORIES = {
    "logistic": lambda: fl.LogisticRegression(class_weight={"yes": 2}, threshold=0.25),
    "svm": lambda: fl.LinearSVC(loss="hinge"),
    "platt": lambda: fl.LinearSVC(probability=True),
    "huber": lambda: fl.LinearClassifier("modified_huber", C=0.1, warm_start=True),
    "logistic-cv": lambda: fl.LogisticRegressionCV(Cs=[0.1, 1], cv=2),
    "svm-cv": lambda: fl.LinearSVCCV(Cs=2, cv=2, probability=True),
    "perceptron": lambda: fl.Perceptron(**THREE_EPOCHS),
    "winnow": lambda: fl.Winnow(**THREE_EPOCHS),
    "winnow2": lambda: fl.Winnow("winnow2", **THREE_EPOCHS),
    "sgd": lambda: fl.SGDClassifier("log_loss", average=True, **THREE_EPOCHS),
    "multinomial-nb": lambda: fl.MultinomialNB(),
    "complement-nb": lambda: fl.ComplementNB(norm=True),
    "bernoulli-nb": lambda: fl.BernoulliNB(binarize=1.0),
    "lda": lambda: fl.LinearDiscriminantAnalysis("lsqr", "auto"),
    "fisher": lambda: fl.FisherDiscriminant(probability=True),
    "kernel-svm": lambda: fl.KernelClassifier(n_components=12, probability=True),
    "kernel-lda": lambda: fl.KernelClassifier(fl.LinearDiscriminantAnalysis(), "poly", degree=2, n_components=10),
    "kernel-nb": lambda: fl.KernelClassifier(fl.BernoulliNB(), n_components=10),
}


def fit_incrementally(model, y):
    """Call `learn_one` on each row of COUNTS, passed as a dict keyed by feature name."""
    for row, label in zip(COUNTS, y.tolist(), strict=True):
        model.learn_one(dict(zip(NAMES, row.tolist(), strict=True)), label)
    return model


# Each factory returns a newly fitted model. The suffixes "-2" and "-4" are the number of classes.
MODEL_FACTORIES = {
    **{
        f"{name}-2": lambda factory=factory: factory().fit(make_frame(), Y_BINARY)
        for name, factory in ESTIMATOR_FACTORIES.items()
    },
    **{
        f"{name}-4": lambda factory=factory: factory().fit(COUNTS, Y_MULTICLASS)
        for name, factory in ESTIMATOR_FACTORIES.items()
        if name != "logistic"
    },
    "softmax": lambda: fl.LogisticRegression().fit(COUNTS, Y_MULTICLASS),
    "ovr": lambda: fl.LogisticRegression(multi_class="ovr").fit(COUNTS, Y_MULTICLASS),
    "crammer-singer": lambda: fl.LinearSVC(multi_class="crammer_singer", C=0.1).fit(COUNTS, Y_MULTICLASS),
    "multilabel": lambda: fl.LogisticRegression().fit(COUNTS, Y_MULTILABEL),
    "multilabel-platt": lambda: fl.LinearSVC(probability=True).fit(COUNTS, Y_MULTILABEL),
    "sparsified-2": lambda: fl.LogisticRegression(l1_ratio=1, C=0.1).fit(make_frame(), Y_BINARY).sparsify(),
    "sparsified-4": lambda: fl.LinearSVC("l1", C=0.05).fit(COUNTS, Y_MULTICLASS).sparsify(),
    "stream-2": lambda: fit_incrementally(fl.SGDClassifier("log_loss", penalty="l1"), Y_BINARY),
    "stream-4": lambda: fit_incrementally(fl.Perceptron(), Y_MULTICLASS),
    "bernoulli-nb-nan": lambda: fl.BernoulliNB(binarize=1.0).fit(COUNTS_WITH_NAN, Y_MULTICLASS),
    "kernel-sparse": lambda: fl.KernelClassifier(kernel="linear").fit(sp.csr_array(COUNTS), Y_BINARY),
    "from-weights": lambda: fl.LinearClassifier.from_weights(
        dict(zip(NAMES, [1, -1, 2, 0, 1, -2.5], strict=True)), -0.25
    ),
}


def make_frame(values=COUNTS):
    return pd.DataFrame(values, columns=NAMES)


@functools.cache
def get_fitted_model(name):
    """Return the cached model for `name`. It is shared between tests, so copy it before modifying it."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return MODEL_FACTORIES[name]()


def compute_outputs(model, X):
    """Return a dict of the result on X of each prediction or transform method that `model` supports."""
    methods = ("predict", "decision_function", "predict_proba", "predict_log_proba", "transform")
    return {method: getattr(model, method)(X) for method in methods if hasattr(model, method)}
