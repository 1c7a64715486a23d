"""Out-of-core data sets, as partitions on disk or on Dask workers."""
