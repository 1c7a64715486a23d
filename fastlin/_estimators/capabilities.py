"""What a class of estimators supports, for code that prepares its training data."""

from typing import NamedTuple


class Capabilities(NamedTuple):
    """The properties that hold for every instance of an estimator class, fitted or not.

    Attributes
    ----------
    allow_nan : bool
        NaN in X is a missing value, and not an error.
    expects_counts : bool
        X should hold raw counts or indicators, and not normalised values.
    requires_non_negative : bool
        A negative value in X is an error.
    uses_kernel : bool
        The model is sensitive to the relative scales of the features, because it compares samples with a kernel.
    is_sequential : bool
        The model learns from one sample after another, so it cannot be fitted on Dask.
    is_cross_validated : bool
        `fit` selects C by cross-validation.
    """

    allow_nan: bool = False
    expects_counts: bool = False
    requires_non_negative: bool = False
    uses_kernel: bool = False
    is_sequential: bool = False
    is_cross_validated: bool = False
