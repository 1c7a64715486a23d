"""Reading and writing of data files: svmlight, CSV, TSV and Parquet, in memory or out of core."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from fastlin.io.scanning import scan
    from fastlin.io.svmlight.matrix import SvmlightMatrix
    from fastlin.io.svmlight.reader import read_svmlight
    from fastlin.io.svmlight.writer import write_svmlight
    from fastlin.io.table_files import read_table

__all__ = ["SvmlightMatrix", "read_svmlight", "read_table", "scan", "write_svmlight"]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "scanning": ["scan"],
        "svmlight.matrix": ["SvmlightMatrix"],
        "svmlight.reader": ["read_svmlight"],
        "svmlight.writer": ["write_svmlight"],
        "table_files": ["read_table"],
    },
)
