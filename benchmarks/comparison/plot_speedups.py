"""Draw docs/comparison.png from the time-to-solution tables in docs/performance.md."""

import re
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
SECTION_START = "## Time to solution"
SECTION_END = "### Cross-validation of C"
# Captures the problem, the speedup and the baseline's name: the first, second and second-to-last columns.
TABLE_ROW_PATTERN = re.compile(r"^\| ([\w-]+) \| ([\d.]+)x \|.*\| (.+) \| [\d,.]+ \|$", re.MULTILINE)


class TableRow(NamedTuple):
    problem_name: str
    speedup: float
    baseline_name: str


def read_table_rows() -> list[TableRow]:
    page = (DOCS_DIRECTORY / "performance.md").read_text(encoding="utf-8")
    section = page[page.index(SECTION_START) : page.index(SECTION_END)]
    return [
        TableRow(problem_name, float(speedup), baseline_name)
        for problem_name, speedup, baseline_name in TABLE_ROW_PATTERN.findall(section)
    ]


def main() -> None:
    rows = sorted(read_table_rows(), key=lambda row: row.speedup)
    figure = Figure((8, 5), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh([row.problem_name for row in rows], [row.speedup for row in rows])
    ax.bar_label(bars, [f"{row.speedup:.1f}x  {row.baseline_name}" for row in rows], padding=4, fontsize=9)
    ax.axvline(1, color="white", linewidth=0.8)
    ax.set_xlabel("speedup over the fastest tuned open-source baseline, at the same objective")
    ax.set_xlim(0, 1.5 * rows[-1].speedup)  # leaves space for the labels
    ax.margins(y=0.01)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS_DIRECTORY / "comparison.png")


if __name__ == "__main__":
    main()
