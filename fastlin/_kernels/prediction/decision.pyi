from fastlin._utils.arrays import Array, Floats

SCORES: int
LABELS: int
PROBABILITIES: int
LOG_PROBABILITIES: int

class Decision:
    """The rule that converts a model's scores to labels and probabilities."""

    def __init__(
        self, scheme: str, link: str | None, classes: Array, threshold: float = 0, sigmoid: Floats | None = None
    ) -> None: ...
    @property
    def has_link(self) -> bool: ...
    @property
    def n_scores(self) -> int: ...
    def allocate_output(self, n_rows: int, output_kind: int) -> Array:
        """Return an uninitialised array for the output of `n_rows` rows."""

    def finalize_output(self, out: Array, output_kind: int) -> Array:
        """Return `out`, with class indices replaced by labels if the labels could not be written directly."""

    def apply(self, scores: Floats, output_kind: int) -> Array:
        """Return the output for finite scores of shape (n_samples, n_scores)."""
