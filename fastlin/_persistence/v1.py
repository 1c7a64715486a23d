"""The name table of model format version 1: the class and attribute that each name in a file stands for.

The dictionary keys and the argument names here are the format, and never change. Classes and attributes can be renamed
freely, provided that this table follows. New fitted state needs a new entry; docs/model-format.md has the rules.

Classes are named by import path, so that `save` and `load` import only those that a model contains. A file selects an
entry by its key, and never supplies a path.
"""

import numpy as np

from fastlin._estimators.base import BaseLinearClassifier
from fastlin._persistence.schema import ArraySpec, Field, RecordSpec, RecordType

NUMBER = int | float | np.number
LABELS = ArraySpec("k", "biufUSOTmM")
OUTPUT_CONFIGS = ({"transform": "default"}, {"transform": "pandas"}, {"transform": "polars"})
VECTORIZER = RecordSpec("CountVectorizer TfidfVectorizer HashingVectorizer")
PREPROCESSOR = RecordSpec(f"SvmlightColumns TableEncoder {VECTORIZER.names}")

CLASSIFIER_FIELDS = {
    "classes_": Field("classes_", LABELS),
    "coef_": Field("coef_", ArraySpec("s w", "fiu", allow_sparse=True), optional=True),
    "intercept_": Field("intercept_", ArraySpec("s", "fiu"), optional=True),
    "n_features_in_": Field("n_features_in_", int, optional=True),
    "feature_names_in_": Field("feature_names_in_", ArraySpec("d", "OUT"), optional=True),
    "multi_class_": Field(
        "multi_class_", ("binary", "multinomial", "crammer_singer", "ovr", "multilabel"), optional=True
    ),
    "sigmoid_": Field("sigmoid_", ArraySpec("2 s"), optional=True),
    "_requires_float64": Field("_requires_float64", bool, optional=True),
    "_sparse_labels": Field("_sparse_labels", bool, optional=True),
    "_open_ended": Field("_ignore_unknown_features", bool, optional=True),
    "preprocessor_": Field("preprocessor_", PREPROCESSOR, optional=True),
    "label_spellings_": Field("label_spellings_", dict, optional=True),
    "label_column_": Field("label_column_", str, optional=True),
    "n_rounds_": Field("n_rounds_", int, optional=True),
}
BATCH_FIELDS = CLASSIFIER_FIELDS | {
    "C_": Field("C_", object, optional=True),
    "penalty_scales_": Field("penalty_scales_", ArraySpec("w"), optional=True),
    "objective_": Field("objective_", object, optional=True),
    "gap_": Field("gap_", object, optional=True),
    "converged_": Field("converged_", object, optional=True),
    "n_iter_": Field("n_iter_", object, optional=True),
    "solver_": Field("solver_", object, optional=True),
    "history_": Field("history_", object, optional=True),
    "step_": Field("step_", object, optional=True),
    "_duals": Field("_duals", object, optional=True),
}
CROSS_VALIDATION_FIELDS = BATCH_FIELDS | {
    "Cs_": Field("Cs_", object, optional=True),
    "l1_ratios_": Field("l1_ratios_", object, optional=True),
    "l1_ratio_": Field("l1_ratio_", object, optional=True),
    "scores_": Field("scores_", object, optional=True),
    "coefs_paths_": Field("coefs_paths_", object, optional=True),
}
ONLINE_FIELDS = CLASSIFIER_FIELDS | {
    "_stream": Field("_incremental_state", RecordSpec("Stream"), optional=True),
    "n_iter_": Field("n_iter_", int, optional=True),
    "converged_": Field("converged_", bool, optional=True),
}
NAIVE_BAYES_FIELDS = CLASSIFIER_FIELDS | {
    "_classes_fixed": Field("_classes_fixed", bool),
    "class_count_": Field("class_count_", ArraySpec("k")),
    "class_log_prior_": Field("class_log_prior_", ArraySpec("k")),
    "feature_count_": Field("feature_count_", ArraySpec("k d")),
    "feature_log_prob_": Field("feature_log_prob_", ArraySpec("k d")),
    "_intercepts": Field("_class_intercepts", ArraySpec("k")),
}
TRANSFORMER_FIELDS = CLASSIFIER_FIELDS | {
    "_n_outputs": Field("_n_outputs", int),
    "_sklearn_output_config": Field("_sklearn_output_config", OUTPUT_CONFIGS, optional=True),
}
DISCRIMINANT_FIELDS = TRANSFORMER_FIELDS | {
    "_classes_fixed": Field("_classes_fixed", bool),
    "means_": Field("means_", ArraySpec("k d")),
    "xbar_": Field("xbar_", ArraySpec("d")),
    "priors_": Field("priors_", ArraySpec("k")),
    "scalings_": Field("scalings_", ArraySpec("d m")),
    "explained_variance_ratio_": Field("explained_variance_ratio_", ArraySpec("_")),
    "shrinkage_": Field("shrinkage_", ArraySpec("k")),
    "_gaussians": Field("_gaussian_model", RecordSpec("Gaussians")),
}
VOCABULARY_FIELDS = {
    "_terms": Field("_vocabulary", RecordSpec("Terms"), optional=True),
    "fixed_vocabulary_": Field("fixed_vocabulary_", bool, optional=True),
}

RECORD_TYPES = {
    "LinearClassifier": RecordType(
        "fastlin.LinearClassifier",
        BATCH_FIELDS,
        arguments=(
            "C class_weight fit_intercept l1_ratio loss max_features max_iter multi_class n_jobs probability"
            " random_state schedule solver step threshold tol verbose warm_start"
        ),
    ),
    "LogisticRegression": RecordType(
        "fastlin.LogisticRegression",
        BATCH_FIELDS,
        arguments=(
            "C alpha class_weight dual fit_intercept intercept_scaling l1_ratio max_features max_iter multi_class"
            " n_jobs penalty random_state solver threshold tol verbose warm_start"
        ),
    ),
    "LinearSVC": RecordType(
        "fastlin.LinearSVC",
        BATCH_FIELDS,
        arguments=(
            "C class_weight dual fit_intercept intercept_scaling l1_ratio loss max_features max_iter multi_class"
            " n_jobs penalty probability random_state solver threshold tol verbose warm_start"
        ),
    ),
    "LogisticRegressionCV": RecordType(
        "fastlin.LogisticRegressionCV",
        CROSS_VALIDATION_FIELDS,
        arguments=(
            "Cs alphas class_weight cv dual fit_intercept intercept_scaling l1_ratios max_iter multi_class n_jobs"
            " penalty random_state refit scoring solver threshold tol use_legacy_attributes verbose"
        ),
    ),
    "LinearSVCCV": RecordType(
        "fastlin.LinearSVCCV",
        CROSS_VALIDATION_FIELDS,
        arguments=(
            "Cs class_weight cv dual fit_intercept intercept_scaling l1_ratios loss max_iter multi_class n_jobs"
            " penalty probability random_state refit scoring solver threshold tol use_legacy_attributes verbose"
        ),
    ),
    "Perceptron": RecordType(
        "fastlin.Perceptron",
        ONLINE_FIELDS,
        arguments=(
            "alpha average class_weight early_stopping eta0 fit_intercept l1_ratio margin max_iter"
            " n_iter_no_change n_jobs penalty probability random_state shuffle threshold tol validation_fraction"
            " verbose warm_start"
        ),
    ),
    "SGDClassifier": RecordType(
        "fastlin.SGDClassifier",
        ONLINE_FIELDS,
        arguments=(
            "alpha average beta class_weight early_stopping epsilon eta0 fit_intercept l1_ratio learning_rate"
            " loss max_iter n_iter_no_change n_jobs penalty power_t probability random_state shuffle threshold tol"
            " validation_fraction verbose warm_start"
        ),
    ),
    "Winnow": RecordType(
        "fastlin.Winnow",
        ONLINE_FIELDS,
        arguments=(
            "average class_weight early_stopping fit_intercept margin max_iter n_iter_no_change n_jobs"
            " probability promotion random_state shuffle theta threshold tol validation_fraction variant verbose"
            " warm_start"
        ),
    ),
    "MultinomialNB": RecordType(
        "fastlin.MultinomialNB",
        NAIVE_BAYES_FIELDS,
        arguments="alpha class_prior fit_prior force_alpha n_jobs threshold",
    ),
    "ComplementNB": RecordType(
        "fastlin.ComplementNB",
        NAIVE_BAYES_FIELDS
        | {
            "feature_all_": Field("feature_all_", ArraySpec("d")),
            "_divisors": Field("_divisors", ArraySpec("k"), optional=True),
        },
        arguments="alpha class_prior fit_prior force_alpha n_jobs norm threshold",
    ),
    "BernoulliNB": RecordType(
        "fastlin.BernoulliNB",
        NAIVE_BAYES_FIELDS
        | {
            "_absent": Field("_absent_log_prob", ArraySpec("d k")),
            "_missing": Field("_missing_count", ArraySpec("k d"), optional=True),
        },
        arguments="alpha binarize class_prior fit_prior force_alpha n_jobs threshold",
    ),
    "LinearDiscriminantAnalysis": RecordType(
        "fastlin.LinearDiscriminantAnalysis",
        DISCRIMINANT_FIELDS
        | {
            "covariance_": Field("covariance_", ArraySpec("d d"), optional=True),
            "_centred_output": Field("_center_output", bool),
            "_own_rule": Field("_fitted_coefficients", ArraySpec("_ k")),
        },
        arguments="covariance_estimator n_components n_jobs priors shrinkage solver store_covariance threshold tol",
    ),
    "FisherDiscriminant": RecordType(
        "fastlin.FisherDiscriminant",
        DISCRIMINANT_FIELDS
        | {
            "ratio_": Field("ratio_", ArraySpec("_")),
        },
        arguments="n_components n_jobs probability shrinkage store_covariance threshold tol",
    ),
    "KernelClassifier": RecordType(
        "fastlin.KernelClassifier",
        TRANSFORMER_FIELDS
        | {
            "support_": Field("support_", ArraySpec("w", "i")),
            "landmarks_": Field("landmarks_", object),
            "exact_": Field("exact_", bool | np.bool_),
            "gamma_": Field("gamma_", NUMBER),
            "_fit": Field("_kernel_fit", RecordSpec("KernelFit")),
        },
        arguments=(
            "cache_size coef0 degree estimator gamma kernel n_components n_jobs probability random_state threshold"
        ),
    ),
    "CountVectorizer": RecordType(
        "fastlin.text.CountVectorizer",
        VOCABULARY_FIELDS,
        arguments=(
            "analyzer binary decode_error dtype encoding input lowercase max_df max_features min_df n_jobs"
            " ngram_range preprocessor stop_words strip_accents token_pattern tokenizer vocabulary"
        ),
    ),
    "TfidfVectorizer": RecordType(
        "fastlin.text.TfidfVectorizer",
        VOCABULARY_FIELDS
        | {
            "idf_": Field("idf_", ArraySpec("_", "f"), optional=True),
        },
        arguments=(
            "analyzer binary decode_error dtype encoding input lowercase max_df max_features min_df n_jobs"
            " ngram_range norm preprocessor smooth_idf stop_words strip_accents sublinear_tf token_pattern"
            " tokenizer use_idf vocabulary"
        ),
    ),
    "HashingVectorizer": RecordType(
        "fastlin.text.HashingVectorizer",
        {},
        arguments=(
            "alternate_sign analyzer binary decode_error dtype encoding input lowercase n_features n_jobs"
            " ngram_range norm preprocessor stop_words strip_accents token_pattern tokenizer"
        ),
    ),
    "TableEncoder": RecordType(
        "fastlin.tables.TableEncoder",
        {
            "_encodings": Field("_encodings", list),
            "_sklearn_output_config": Field("_sklearn_output_config", OUTPUT_CONFIGS, optional=True),
        },
        arguments="categorical ignore keep_gaps numeric scale text vectorizer",
    ),
    "Stream": RecordType(
        "fastlin._estimators.online.model_state.IncrementalModelState",
        {
            "classes": Field("classes", LABELS),
            "n_columns": Field("n_features", int),
            "names": Field("feature_indices", dict, optional=True),
            "more_columns": Field("accepts_new_features", bool),
            "more_classes": Field("accepts_new_classes", bool),
            "epochs": Field("epochs", list),
            "first_epoch": Field("first_epoch", RecordSpec("Tally")),
            "state": Field("state", RecordSpec("OnlineState")),
        },
        transient=("codes",),
    ),
    "OnlineState": RecordType(
        "fastlin._optimize.online.state.OnlineState",
        {
            "rule": Field("config", RecordSpec("Rule")),
            "clock": Field("step_counters", ArraySpec("9")),
            "tallies": Field("progressive_counts", ArraySpec("65 5")),
            "cells": Field("weight_storage", ArraySpec("r s")),
            "sums": Field("average_sums", ArraySpec("r s"), optional=True),
            "stamps": Field("last_update", ArraySpec("r"), optional=True),
            "by_lane": Field("score_state", ArraySpec("6 s")),
            "feature_statistics": Field("feature_statistics", ArraySpec("_ 10"), optional=True),
        },
    ),
    "Rule": RecordType(
        "fastlin._optimize.online.update_config.UpdateConfig",
        {
            "family": Field("family", int),
            "logistic": Field("logistic", bool),
            "cap": Field("dual_upper_bound", NUMBER),
            "width": Field("smoothing", NUMBER),
            "kink": Field("hinge_margin", NUMBER),
            "two_sided": Field("two_sided", bool),
            "joint": Field("joint", bool),
            "mistake_driven": Field("mistake_driven", bool),
            "fit_intercept": Field("fit_intercept", bool),
            "l1": Field("l1", NUMBER),
            "l2": Field("l2", NUMBER),
            "average_from": Field("average_from", NUMBER),
            "eta0": Field("eta0", NUMBER),
            "delay": Field("delay", NUMBER),
            "power": Field("power", NUMBER),
            "aggression": Field("pa_variant", int),
            "normalised": Field("normalized", bool),
            "beta": Field("beta", NUMBER),
            "promotion": Field("promotion", NUMBER),
            "demotion": Field("demotion", NUMBER),
            "theta": Field("theta", NUMBER),
            "balanced": Field("balanced", bool),
            "preconditioned": Field("preconditioned", bool, optional=True),
        },
    ),
    "Tally": RecordType(
        "fastlin._optimize.online.state.ProgressiveCounts",
        {
            "rows": Field("n_samples", NUMBER),
            "weight": Field("weight", NUMBER),
            "loss": Field("loss", NUMBER),
            "error": Field("error", NUMBER),
            "mistakes": Field("n_mistakes", NUMBER),
        },
    ),
    "Gaussians": RecordType(
        "fastlin._estimators.generative.gaussians.GaussianModel",
        {
            "scatter": Field("scatter", RecordSpec("Scatter")),
            "recipe": Field("options", RecordSpec("Recipe")),
            "priors": Field("priors", ArraySpec("k")),
            "centre": Field("center", ArraySpec("d")),
            "offsets": Field("offsets", ArraySpec("k d")),
            "covariance": Field("covariance", ArraySpec("d d"), optional=True),
            "shrinkages": Field("shrinkages", ArraySpec("k")),
            "discriminant": Field("discriminant", RecordSpec("Discriminant")),
        },
    ),
    "Scatter": RecordType(
        "fastlin._estimators.generative.scatter.Scatter",
        {
            "totals": Field("totals", ArraySpec("k")),
            "means": Field("means", ArraySpec("k d")),
            "squares": Field("squares", ArraySpec("k d")),
            "products": Field("products", ArraySpec("_ d d")),
            "fourths": Field("fourth_moments", ArraySpec("k")),
        },
    ),
    "Recipe": RecordType(
        "fastlin._estimators.generative.covariance.CovarianceOptions",
        {
            "shrinkage": Field("shrinkage", NUMBER, optional=True),
            "priors": Field("priors", ArraySpec("k"), optional=True),
            "pools_by_priors": Field("pool_by_priors", bool),
            "tol": Field("tol", NUMBER),
        },
    ),
    "Discriminant": RecordType(
        "fastlin._estimators.generative.covariance.Discriminant",
        {
            "weights": Field("weights", ArraySpec("d k")),
            "distances": Field("distances", ArraySpec("k")),
            "directions": Field("directions", ArraySpec("d m")),
            "ratios": Field("ratios", ArraySpec("m")),
        },
    ),
    "KernelFit": RecordType(
        "fastlin._estimators.kernel.fitting.KernelFit",
        {
            "estimator": Field("estimator", BaseLinearClassifier),
            "landmarks": Field("landmarks", RecordSpec("Landmarks")),
            "support": Field("support", ArraySpec("w", "i")),
            "exact": Field("exact", bool | np.bool_),
            "triangle": Field("normalization", ArraySpec("w _"), optional=True),
            "level": Field("binarize_threshold", NUMBER, optional=True),
        },
    ),
    "Landmarks": RecordType(
        "fastlin._estimators.kernel.landmarks.Landmarks",
        {
            "kernel": Field("kernel", RecordSpec("Kernel")),
            "points": Field("points", object),
            "count": Field("n_landmarks", int),
        },
    ),
    "Kernel": RecordType(
        "fastlin._estimators.kernel.landmarks.Kernel",
        {
            "kind": Field("name", ("rbf", "poly", "laplacian", "chi2", "linear", "precomputed")),
            "gamma": Field("gamma", NUMBER),
            "degree": Field("degree", tuple(range(101))),
            "coef0": Field("coef0", NUMBER),
            "dtype": Field("dtype", (np.float32, np.float64)),
        },
    ),
    "SvmlightColumns": RecordType(
        "fastlin.io.svmlight.columns.SvmlightColumns",
        {
            "base": Field("base", (0, 1)),
            "width": Field("n_features", int),
            "guessed": Field("is_base_inferred", bool),
        },
    ),
    "Terms": RecordType(
        "fastlin.text.vocabulary.Vocabulary",
        {
            "packed": Field("packed", ArraySpec("_", "B")),
            "ends": Field("offsets", ArraySpec("_", "i")),
        },
    ),
    "Encoding": RecordType(
        "fastlin.tables.column_encoding.ColumnEncoding",
        {
            "name": Field("name", str),
            "kind": Field("kind", ("numbers", "dates", "categories", "text", "ignored")),
            "n_empty": Field("n_empty", int),
            "fill": Field("fill", float, optional=True),
            "categories": Field("categories", tuple),
            "vectorizer": Field("vectorizer", VECTORIZER, optional=True),
            "reason": Field("reason", str),
            "decimal": Field("decimal", (".", ","), optional=True),
            "span": Field("span", tuple),
        },
    ),
}
_RECORD_NAMES_BY_PATH = {record_type.class_path: name for name, record_type in RECORD_TYPES.items()}


def find_record_name(cls: type) -> str | None:
    """Return the key of `cls` in `RECORD_TYPES`, or None if it has no entry. A subclass does not share its base's."""
    name = _RECORD_NAMES_BY_PATH.get(f"{cls.__module__}.{cls.__qualname__}")
    if name is None or RECORD_TYPES[name].cls is not cls:
        return None
    return name
