"""The ways in which a model's scores map to its classes."""

from typing import Literal, TypeAlias

# "binary" has one score. The other schemes have one score for each class, or for each label if "multilabel".
Scheme: TypeAlias = Literal["binary", "multinomial", "crammer_singer", "ovr", "multilabel"]

# The schemes that fit all classes jointly, so that only the differences between the scores of a sample are meaningful.
JOINT_SCHEMES = ("multinomial", "crammer_singer")
# The schemes that predict by comparing each score with a threshold.
THRESHOLD_SCHEMES = ("binary", "multilabel")
