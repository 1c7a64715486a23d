"""Rendering of tables as text and as HTML. Cells may come from user data, so both renderers escape them."""

import html
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastlin.exceptions import escape_control_characters

WIDE_CHARACTER_CLASSES = ("W", "F")  # the East Asian widths that take two terminal columns


class TextTable(NamedTuple):
    """A table with a title above it and notes below. Strings are left-aligned, and numbers right-aligned."""

    title: str
    columns: Mapping[str, Sequence[Any]]  # the values under each header
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        padded_columns = [_format_column(header, values) for header, values in self.columns.items()]
        rows = ["  ".join(cells).rstrip() for cells in zip(*padded_columns, strict=True)]
        return "\n".join([escape_control_characters(self.title), *rows, *map(escape_control_characters, self.notes)])

    def format_html(self) -> str:
        header_cells = "".join(f"<th>{_escape_html(header)}</th>" for header in self.columns)
        rows = "".join(_format_html_row(values) for values in zip(*self.columns.values(), strict=True))
        notes = "".join(f"<p>{_escape_html(note)}</p>" for note in self.notes)
        # The CSS classes stop MathJax from rendering a name between dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{_escape_html(self.title)}</b></p>'
            f"<table><thead><tr>{header_cells}</tr></thead><tbody>{rows}</tbody></table>{notes}</div>"
        )


class Report:
    """The base class of results that are displayed as a table, in a terminal and in Jupyter."""

    def _build_table(self) -> TextTable:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self._build_table())

    def _repr_html_(self) -> str:
        return self._build_table().format_html()


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4g}"
    return escape_control_characters(str(value))


def _format_column(header: str, values: Sequence[Any]) -> list[str]:
    """Return the header and the cells, padded to one display width."""
    cells = [escape_control_characters(header), *map(_format_cell, values)]
    widths = [_compute_display_width(cell) for cell in cells]
    column_width = max(widths)
    is_left_aligned = len(values) > 0 and isinstance(values[0], str)
    padded_cells = []
    for cell, width in zip(cells, widths, strict=True):
        padding = " " * (column_width - width)
        padded_cells.append(cell + padding if is_left_aligned else padding + cell)
    return padded_cells


def _compute_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` takes."""
    width = 0
    for character in text:
        if not unicodedata.combining(character):
            width += 2 if unicodedata.east_asian_width(character) in WIDE_CHARACTER_CLASSES else 1
    return width


def _format_html_row(values: Sequence[Any]) -> str:
    cells = []
    for value in values:
        style = ' style="text-align: left"' if isinstance(value, str) else ""
        cells.append(f"<td{style}>{_escape_html(value)}</td>")
    return f"<tr>{''.join(cells)}</tr>"


def _escape_html(value: Any) -> str:
    return html.escape(_format_cell(value))
