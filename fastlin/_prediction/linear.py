"""The predictor of models whose scores are linear in the features."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from fastlin._data.adapters.chunks import ChunkReader, build_chunk_reader
from fastlin._data.adapters.matrices import check_values
from fastlin._data.adapters.sparse import convert_csc_to_csr, view_csc_transposed
from fastlin._data.matrix import DesignMatrix, split_row_ranges
from fastlin._data.matrix_ops import matmul_sparse
from fastlin._kernels.matrix.column_major import add_products
from fastlin._kernels.prediction.scoring import CompiledScorer, SparseWeights
from fastlin._parallel.blas import single_threaded_blas
from fastlin._parallel.executor import MIN_TASK_NS
from fastlin._prediction.predictor import Dependency, Predictor, is_sparse_coef
from fastlin._utils.arrays import Array, Floats

# The compiled scorer finds each sparse coefficient by binary search. For more lookups than this, a product of sparse
# matrices is faster despite its set-up time.
MAX_SPARSE_LOOKUPS = 5000
# Copying the coefficients to the batch layout takes time in proportion to n_features. It is skipped if the batch has
# fewer stored values than n_features divided by this ratio.
MAX_FEATURES_PER_VALUE = 8


class LinearPredictor(Predictor):
    """Computes `X @ coef.T + intercept`.

    A batch first goes to the compiled scorer, which validates the values, computes the scores and applies the decision
    in one pass. If the scorer declines the format or finds an invalid value, `compute_scores` handles the batch.
    """

    def compute_scores(self, X: DesignMatrix, column_names: Array | None = None) -> Floats:
        coef = self._get_coef_for(X)
        intercept = self.get_intercept()
        if is_sparse_coef(coef):
            scores = matmul_sparse(X, coef) + intercept
        else:
            scores = X.matmul(np.asarray(coef).T.reshape(X.n_features, -1), intercept)
        if not np.isfinite(scores).all():
            scores = self._handle_non_finite_scores(X, scores, column_names)
            if not np.isfinite(scores).all():
                raise ValueError("A decision score overflows, or coef_ is not finite.")
        return scores

    def predict_class_indices(self, X: DesignMatrix) -> Array:
        if X.is_on_device:
            from fastlin._prediction.device import DeviceScorer

            return DeviceScorer(self, X).predict_class_indices()
        return super().predict_class_indices(X)

    def _handle_non_finite_scores(self, X: DesignMatrix, scores: Floats, column_names: Array | None) -> Floats:
        """Raise an error that locates the invalid value in `X`, if there is one, and otherwise return the scores."""
        check_values(X, column_names, sys.float_info.max)
        return scores

    def _build_scorer(self, dependencies: Sequence[Dependency]) -> CompiledScorer:
        return self._build_scorer_with(self._get_compiled_coef(), self.intercept, dependencies)

    def _build_scorer_with(self, coef: Any, intercept: Any, dependencies: Sequence[Dependency]) -> CompiledScorer:
        ignore_unknown_features = self.pipeline.unknown_features == "ignore"
        return CompiledScorer(
            self._attributes,
            dependencies,
            self.decision,
            coef,
            intercept,
            self.pipeline.n_features,
            self.binarize_threshold,
            ignore_unknown_features,
        )

    def _get_compiled_coef(self) -> Any:
        """Return a view of the coefficients for the compiled scorer, or None if it does not support their format."""
        coef = self.coef
        if not is_sparse_coef(coef):
            return coef
        is_supported = (
            coef.format == "csr"
            and coef.dtype == np.float64
            and coef.shape[:-1] == np.shape(self.intercept)
            and coef.indices.dtype == coef.indptr.dtype == np.int32
            and coef.has_sorted_indices
            and coef.has_canonical_format
        )
        return SparseWeights(coef.data, coef.indices, coef.indptr) if is_supported else None

    def _predict_features(self, features: Any, output_kind: int, column_names: Array | None) -> Array:
        n_features = self.pipeline.n_features
        is_csc = hasattr(type(features), "tocsc") and features.format == "csc"
        if is_csc and features.shape[1] == n_features > 0:
            output = self._predict_csc(features, output_kind)
            if output is not None:
                return output
            features = convert_csc_to_csr(features, self.pipeline.create_executor())
        reader = build_chunk_reader(features, n_features, row_major=self.binarize_threshold is not None)
        if reader is not None:
            output = self._predict_chunks(reader, output_kind)
            if output is not None:
                return output
        return super()._predict_features(features, output_kind, column_names)

    def _predict_chunks(self, reader: ChunkReader, output_kind: int) -> Array | None:
        """Run the compiled scorer on the chunks of `reader`. Return None if it declines any of them."""
        scorer = self.scorer if self.scorer.has_batch_layout else self._select_batch_scorer(reader.nnz)
        if scorer is None:
            return None
        n_scores = self.decision.n_scores
        output = self.decision.allocate_output(reader.n_samples, output_kind)

        def predict_range(_worker_index: int, start: int, stop: int) -> bool:
            for chunk in split_row_ranges(stop - start, reader.nnz / reader.n_samples, reader.max_chunk_values):
                chunk_start = start + chunk.start
                chunk_stop = start + chunk.stop
                chunk_output = output[chunk_start:chunk_stop]
                if not scorer.predict_into(reader.read(chunk_start, chunk_stop), output_kind, chunk_output):
                    return False
            return True

        estimated_ns = _estimate_chunks_ns(reader, n_scores, output.size)
        if estimated_ns < 2 * MIN_TASK_NS:
            succeeded = predict_range(0, 0, reader.n_samples)
        else:
            uses_blas = not reader.is_sparse and n_scores > 1
            executor = self.pipeline.create_executor()
            with single_threaded_blas if uses_blas else nullcontext():
                succeeded = all(executor.parallel_for(predict_range, reader.n_samples, estimated_ns))
        return self.decision.finalize_output(output, output_kind) if succeeded else None

    def _select_batch_scorer(self, nnz: int) -> CompiledScorer | None:
        """Return the fastest scorer for `nnz` stored values, where the coefficients lack the batch layout.

        None means that `compute_scores` is faster, or is the only code path that supports the coefficients.
        """
        compiled_coef = self._get_compiled_coef()
        if compiled_coef is None:
            return None
        if isinstance(compiled_coef, SparseWeights):
            return self.scorer if nnz * self.n_scores < MAX_SPARSE_LOOKUPS else None
        if MAX_FEATURES_PER_VALUE * nnz < self.pipeline.n_features:
            return self.scorer
        return self._build_scorer_with(np.asfortranarray(self.get_dense_coef(), np.float64), self.get_intercept(), [])

    def _predict_csc(self, X: Any, output_kind: int) -> Array | None:
        """Accumulate the scores column by column, without a copy of `X`.

        Return None if the scores would take more memory than a CSR copy, or if `X` has an invalid index or value.
        """
        n_score_values = X.shape[0] * self.n_scores
        is_supported = self.scorer.has_batch_layout and self.binarize_threshold is None
        if not is_supported or not 0 < n_score_values <= len(X.data):
            return None
        X_transposed = view_csc_transposed(X, self.pipeline.create_executor())
        coef_transposed = np.asarray(self.coef).T
        estimated_ns = X_transposed.nnz * (1.2 + 0.4 * self.n_scores)
        products, indices_are_valid = X_transposed.map_reduce(
            add_products, n_score_values, coef_transposed, estimated_ns=estimated_ns
        )
        scores = products.reshape(-1, self.n_scores)
        scores += self.intercept
        if not (all(indices_are_valid) and np.isfinite(scores).all()):
            return None
        return self.decision.apply(scores, output_kind)


def _estimate_chunks_ns(reader: ChunkReader, n_scores: int, output_size: int) -> float:
    """Estimate the time that one thread of the compiled scorer needs for all chunks of `reader`."""
    ns_per_value = 0.7 + 0.2 * n_scores if reader.is_sparse else 0.15 + 0.03 * n_scores
    return reader.nnz * ns_per_value + 4 * output_size
