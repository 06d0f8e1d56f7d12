"""Renders a report as plain text or as HTML."""

import html
import unicodedata
from itertools import starmap, zip_longest

import numpy as np

from .layout import Report, Table


def format_text(report: Report) -> str:
    return "\n\n".join(part if isinstance(part, str) else _format_text_table(part) for part in report)


def _measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` takes."""
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def _format_text_table(table: Table) -> str:
    lines = [line for row in table.rows for line in zip_longest(*(cell.split("\n") for cell in row), fillvalue="")]
    widths = [max(map(_measure_width, column)) for column in zip(*lines, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - _measure_width(cell))
        return cell + padding if index in table.text_columns else padding + cell

    return "\n".join("  ".join(starmap(pad_cell, enumerate(line))).rstrip() for line in lines)


def format_html(report: Report) -> str:
    """The classes stop MathJax 2 and 3 from typesetting names that contain dollar signs."""
    parts = (f"<p>{_escape_lines(part)}</p>" if isinstance(part, str) else _format_html_table(part) for part in report)
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _escape_lines(text: str) -> str:
    return html.escape(text).replace("\n", "<br>")


def _format_html_table(table: Table) -> str:
    z_scores = np.zeros((len(table.rows), len(table.rows[0])))
    if table.z_scores is not None:
        z_scores[1:, -table.z_scores.shape[1] :] = np.nan_to_num(table.z_scores)

    def format_cell(row: int, column: int) -> str:
        tag, style = "td" if row else "th", f"text-align: {'left' if column in table.text_columns else 'right'}"
        if z_score := z_scores[row, column]:  # a translucent color suits light and dark themes
            rgb = "214, 96, 77" if z_score > 0 else "67, 147, 195"
            style += f"; background: rgba({rgb}, {min(abs(z_score), 2) / 4:.2f})"
        return f'<{tag} style="{style}">{_escape_lines(table.rows[row][column])}</{tag}>'

    header, *body = (
        f"<tr>{''.join(format_cell(row, column) for column in range(len(cells)))}</tr>"
        for row, cells in enumerate(table.rows)
    )
    return f"<table>\n<thead>{header}</thead>\n<tbody>\n" + "\n".join(body) + "\n</tbody>\n</table>"
