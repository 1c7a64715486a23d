"""The weight of each sample's loss in an objective."""

import numpy as np

from fastlin._kernels.batch.losses import compute_signed_weights
from fastlin._utils.arrays import Codes, Floats


def compute_loss_weights(
    codes: Codes, scale: float | Floats, sample_weight: Floats | None, positive_class: int | None
) -> Floats:
    """Return `sign * scale * sample_weight`, of shape (n_samples,).

    Parameters
    ----------
    codes : array of shape (n_samples,)
        The class index of each sample.
    scale : float or array of shape (n_classes,)
        C, or C times the weight of each class.
    sample_weight : array of shape (n_samples,) or None
    positive_class : int or None
        For a binary objective, the class whose sign is +1; that of all other classes is -1. For a multiclass objective
        it is None, and every sign is +1.
    """
    if isinstance(scale, np.ndarray):
        if positive_class is not None:
            scale = np.where(np.arange(len(scale)) == positive_class, scale, -scale)
        loss_weights = scale.take(codes)
    elif positive_class is None:
        loss_weights = np.full(len(codes), scale)
    else:
        loss_weights = compute_signed_weights(codes, positive_class, scale)
    if sample_weight is not None:
        with np.errstate(over="ignore"):  # the caller checks the total weight of each class
            loss_weights *= sample_weight
    return loss_weights
