"""The input pipeline of a model that `from_weights` created from named coefficients."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlin._data.adapters.documents import as_documents
from fastlin._data.adapters.frames import get_column_names, select_columns
from fastlin._data.csr import CSRArrays
from fastlin._data.matrix_ops import to_dense
from fastlin._data.records import UnknownFeaturePolicy
from fastlin._prediction.input_pipeline import InputPipeline
from fastlin._utils.arrays import Array
from fastlin._utils.caching import cached_property

if TYPE_CHECKING:
    from fastlin.text.phrases import PhraseCounter


class NameMatchingPipeline(InputPipeline):
    """Matches the input to the features by name, and ignores everything else in it.

    A text is converted to the counts of the phrases that are feature names. A data frame may have any subset of the
    features, in any order. A preprocessor, if there is one, replaces both conversions.
    """

    @property
    def unknown_features(self) -> UnknownFeaturePolicy:
        return "ignore"

    @property
    def accepts_raw_input(self) -> bool:
        return True

    def preprocess(self, X: Any) -> Any:
        if self.preprocessor is not None:
            return super().preprocess(X)
        documents = as_documents(X)
        if documents is not None:
            return self._phrase_counter.count(documents, self.create_executor())
        column_names = get_column_names(X)
        if column_names is None or np.array_equal(column_names, np.asarray(self.feature_names)):
            return X
        return self._select_columns(X, column_names)

    def preprocess_row(self, x: Any) -> Any:
        if self.preprocessor is None and isinstance(x, str):
            return self.preprocess(x)
        return super().preprocess_row(x)

    @cached_property
    def _phrase_counter(self) -> "PhraseCounter":
        from fastlin.text.phrases import PhraseCounter  # numeric input does not need the text package

        return PhraseCounter(np.asarray(self.feature_names).tolist())

    def _select_columns(self, frame: Any, column_names: Array) -> CSRArrays:
        feature_indices = self.feature_indices or {}
        matched_names = [name for name in column_names.tolist() if name in feature_indices]
        if not matched_names:
            raise ValueError(
                f"No column of X, such as {column_names[0]!r}, has the name of a coefficient. To score texts, pass a"
                " single column."
            )
        values = to_dense(self.convert_matrix(select_columns(frame, matched_names)))
        indices = np.array([feature_indices[name] for name in matched_names])
        return CSRArrays.from_mask(values != 0, values, indices, self.n_features)
