"""Progress bars on standard error. tqdm is imported only when a bar may be shown."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

AUTOMATIC_BAR_DELAY_SECONDS = 2  # work that finishes sooner shows no bar unless one was requested


@contextmanager
def count_progress(total: int, unit: str, *, shown: bool | None) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each of `total` steps.

    With `shown=None`, the bar appears only on a terminal, and only after `AUTOMATIC_BAR_DELAY_SECONDS`.
    """
    if shown is False:
        yield lambda: None
        return
    from tqdm.auto import tqdm

    if shown:
        bar = tqdm(total=total, unit=unit, disable=False, delay=0)
    else:
        bar = tqdm(total=total, unit=unit, disable=None, delay=AUTOMATIC_BAR_DELAY_SECONDS)
    with bar:
        yield bar.update


@contextmanager
def count_rows(description: str, *, shown: bool) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds its argument to a row counter, which is erased at the end."""
    if not shown:
        yield lambda n_rows: None
        return
    from tqdm import tqdm  # the commands do not need the notebook support of tqdm.auto, which imports asyncio

    with tqdm(desc=description, unit=" rows", unit_scale=True, leave=False) as bar:
        yield bar.update


class ConvergenceBar:
    """A bar that shows the relative optimality gap on a logarithmic scale, from 1 (0%) down to `tol` (100%)."""

    def __init__(self, tol: float) -> None:
        from tqdm.auto import tqdm

        self._tol = tol
        self._bar = tqdm(total=100, bar_format="{desc}{percentage:3.0f}%|{bar}| {elapsed}{postfix}")

    def update(self, solver_name: str, objective_value: float, relative_gap: float) -> None:
        """Show the state after an iteration. The bar never moves backwards."""
        if relative_gap <= self._tol:
            fraction_done = 1.0
        elif relative_gap >= 1:
            fraction_done = 0.0
        else:
            fraction_done = math.log(relative_gap) / math.log(self._tol)
        self._bar.set_description(solver_name, refresh=False)
        self._bar.set_postfix_str(f"gap {relative_gap:.1e}, objective {objective_value:.6g}", refresh=False)
        self._bar.update(max(0, int(100 * fraction_done) - self._bar.n))

    def close(self) -> None:
        self._bar.close()
