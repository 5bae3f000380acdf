"""One summary, rendered as text, HTML or LaTeX."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import pandas as pd

WIDTH = 80
MAX_ROWS = 40

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
    | {"*": "{*}", "²": r"\textsuperscript{2}", "\n": " "}
)


def format_value(value: Any, digits: int = 4) -> str:
    """Show a number with `digits` significant digits, in any units; NaN and None are blank."""
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, bool) or not isinstance(value, Real):
        return " ".join(str(value).split())
    if isinstance(value, Integral):
        return f"{int(value):,}"
    number = float(value)
    if math.isnan(number):
        return ""
    if number == 0 or math.isinf(number):
        return f"{abs(number) if number == 0 else number:g}"
    if not 1e-3 <= abs(number) < 1e7:
        return f"{number:.{digits - 2}e}"
    return f"{number:.{max(0, digits - 1 - math.floor(math.log10(abs(number))))}f}"


def format_pvalue(value: float) -> str:
    """Show a p-value with four decimals, or with an exponent when it is smaller."""
    if math.isnan(value):
        return ""
    return f"{value:.4f}" if value >= 1e-4 else f"{value:.0e}" if value > 1e-99 else "<1e-99"


@dataclass(frozen=True)
class SummaryTable:
    """A titled table in a summary.

    Attributes
    ----------
    title : str
    frame : DataFrame
        The values, unrounded. Only the first `max_rows` rows are shown.
    formats : mapping
        For some columns, a format specification such as ``".1f"``, or ``"p"`` for p-values.
    """

    title: str
    frame: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    max_rows: int = MAX_ROWS

    def cells(self) -> list[list[str]]:
        """Return the header and the rows as text, with the index first."""
        head = self.frame.head(self.max_rows)
        labels = [
            " ".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
            for label in head.index
        ]
        columns = [[str(head.index.name or ""), *(" ".join(label.split()) for label in labels)]]
        for name, values in head.items():
            spec = self.formats.get(str(name))
            columns.append([str(name), *(_cell(value, spec) for value in values.tolist())])
        return [list(row) for row in zip(*columns, strict=True)]

    def remainder(self) -> str:
        """Say how many rows are not shown, if any."""
        hidden = len(self.frame) - self.max_rows
        return f"... and {hidden:,} more rows" if hidden > 0 else ""


def _cell(value: Any, spec: str | None) -> str:
    if spec is None or pd.isna(value):
        return format_value(value)
    return format_pvalue(value) if spec == "p" else format(value, spec)


@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. Print it, or call `as_text`, `as_html` or `as_latex`.

    Attributes
    ----------
    title : str
    facts : mapping
        Labelled single values.
    tables : sequence of SummaryTable
    notes : sequence of str

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> result = hd.MixedModel.from_formula(formula, data).fit()
    >>> summary = result.summary()
    >>> [table.title for table in summary.tables]
    ['Fixed effects', 'Variances and correlations']
    >>> summary.tables[0].frame[["coef", "std err"]].round(2)
                 coef  std err
    Intercept  251.41     6.82
    Days        10.47     1.55
    """

    title: str
    facts: Mapping[str, Any]
    tables: Sequence[SummaryTable] = ()
    notes: Sequence[str] = ()

    def _facts(self) -> list[tuple[str, str]]:
        return [(label, _shorten(format_value(value), 240)) for label, value in self.facts.items()]

    def as_text(self) -> str:
        """Return the summary as plain text of at most 80 columns."""
        lines = [*textwrap.wrap(self.title, WIDTH), "=" * WIDTH, *_fact_lines(self._facts())]
        for table in self.tables:
            if len(lines) > 2:
                lines.append("")
            if table.title:
                lines += [*textwrap.wrap(table.title, WIDTH), "-" * WIDTH]
            lines += [*_table_lines(table.cells()), *filter(None, [table.remainder()])]
        lines.append("=" * WIDTH)
        for note in self.notes:
            lines += textwrap.wrap(note, WIDTH, subsequent_indent="  ")
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """Return the summary as HTML tables."""

        def table(caption: str, rows: Sequence[Sequence[str]], header: bool) -> str:
            lines = [f"<table><caption>{html.escape(caption)}</caption>"]
            for i, (label, *values) in enumerate(rows):
                tag = "th" if header and i == 0 else "td"
                cells = "".join(f"<{tag}>{html.escape(value)}</{tag}>" for value in values)
                lines.append(
                    f'<tr><th style="text-align:left">{html.escape(label)}</th>{cells}</tr>'
                )
            return "\n".join([*lines, "</table>"])

        parts = [table(self.title, self._facts(), header=False)]
        for item in self.tables:
            parts.append(table(item.title, item.cells(), header=True))
            parts += [f"<p>{text}</p>" for text in [item.remainder()] if text]
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        # The classes stop MathJax from reading dollar signs in users' names.
        opening = '<div class="hdstat-summary tex2jax_ignore mathjax_ignore">'
        return "\n".join([opening, *parts, "</div>"])

    def as_latex(self) -> str:
        """Return the summary as LaTeX tabulars, which need no package."""

        def tabular(title: str, rows: Sequence[Sequence[str]], layout: str, header: bool) -> str:
            lines = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in rows]
            if header:
                lines.insert(1, r"\hline")
            heading = rf"\noindent\textbf{{{title.translate(_LATEX)}}}\par\noindent"
            begin, end = rf"\begin{{tabular}}{{{layout}}}", r"\end{tabular}\par\medskip"
            return "\n".join([heading, begin, r"\hline", *lines, r"\hline", end])

        parts = [tabular(self.title, self._facts(), r"lp{0.65\linewidth}", header=False)]
        for item in self.tables:
            parts.append(tabular(item.title, item.cells(), "l" + "r" * item.frame.shape[1], True))
            parts += filter(None, [item.remainder()])
        return "\n\n".join([*parts, *(note.translate(_LATEX) for note in self.notes)])

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def _shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _fact_lines(facts: list[tuple[str, str]]) -> list[str]:
    """Give the formula and long facts a line each, then set the others in two columns."""
    half = WIDTH // 2 - 2
    long = [(a, b) for a, b in facts if len(a) + len(b) + 2 > half or a == "Formula"]
    lines = []
    for label, value in long:
        lines += textwrap.wrap(f"{label}: {value}", WIDTH, subsequent_indent="    ")
    short = [f"{a}:{b:>{half - len(a) - 1}}" for a, b in facts if (a, b) not in long]
    rows = (len(short) + 1) // 2
    return lines + ["    ".join(short[i::rows]) for i in range(rows)]


def _table_lines(cells: list[list[str]]) -> list[str]:
    """Lay out a table. Long labels take a line of their own; surplus columns go below."""
    rows = [[row[0], *(_shorten(cell, 36) for cell in row[1:])] for row in cells]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    label = widths[0] - 2
    stop = len(widths)
    while stop > 2 and min(label, 12) + sum(widths[1:stop]) > WIDTH:
        stop -= 1
    label = min(label, WIDTH - sum(widths[1:stop]))
    padding = min(3, (WIDTH - label - sum(widths[1:stop])) // max(stop - 1, 1))
    lines = []
    for name, *values in rows:
        if len(name) > label:
            lines += textwrap.wrap(name, WIDTH)
            name = ""
        shown = zip(values, widths[1:stop], strict=False)
        lines.append(name.ljust(label) + "".join(v.rjust(w + padding) for v, w in shown))
    if stop < len(widths):
        lines += ["", *_table_lines([[row[0], *row[stop:]] for row in rows])]
    return lines
