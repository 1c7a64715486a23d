"""Remove the repository root from `sys.path`, so that the source tree does not shadow the installed package."""

import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parent.resolve()
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != REPOSITORY_ROOT]
