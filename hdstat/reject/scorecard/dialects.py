"""What differs between databases. sqlglot translates the rest of a scorecard's SQL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hdstat.core.checks import check_choice
from hdstat.core.errors import InputError

_BLANKS = "' \t\n\r\xa0'"
_ESCAPED_BLANKS = r"' \t\n\r\u00a0'"
_TRIMMED = f"TRIM(CAST({{0}} AS TEXT), {_BLANKS})"
# An exponent may have at most two digits, since a cast that overflows would abort the query.
_NUMERAL = "'^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9][0-9]?)? *$'"
_TINY = "'^-?[0-9][.]?[0-9]*e-[1-3][0-9][0-9]$'"


@dataclass(frozen=True)
class Dialect:
    """How one database reads a column, written in its own SQL.

    Attributes
    ----------
    name : str or None
        sqlglot's name. None is the SQL that SQLite and DuckDB share, which needs no translation.
    text : str
        A column as text without the spaces around it, which compares exactly.
    number : str
        A column as a double, or NULL if it holds no number.
    fence : str
        A subquery that is computed once, and not at each mention of its columns.
    """

    name: str | None
    text: str
    number: str
    fence: str = "(\n  {}\n)"

    def translate(self, sql: str) -> str:
        """Rewrite a statement or an expression of the shared SQL."""
        if self.name is None:
            return sql
        try:
            import sqlglot
        except ImportError:
            raise ImportError(
                "to_sql(dialect=) needs sqlglot. Install it with pip install 'hdstat[sql]'."
            ) from None
        try:
            tree: Any = sqlglot.parse_one(sql)
            if self.name == "tsql":  # SQL Server needs N'...' for text outside its code page
                for literal in list(tree.find_all(sqlglot.exp.Literal)):
                    if literal.is_string and not literal.this.isascii():
                        literal.replace(sqlglot.exp.National(this=literal.this))
            return tree.sql(self.name, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
        except RecursionError:
            raise InputError("The scorecard's terms are nested too deeply to translate.") from None

    def quote(self, name: str) -> str:
        """Quote the name of a table or a column."""
        return self.translate(identifier(name))


def identifier(name: Any) -> str:
    """Quote a name as standard SQL does."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"{name!r:.60} cannot be the name of a table or column in SQL.")
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Quote text as standard SQL does."""
    return "'" + text.replace("'", "''") + "'"


_MATERIALIZED = "MATERIALIZED (\n  {}\n)"
_DOUBLE = "CAST({0} AS DOUBLE PRECISION)"
# SQLite casts any text to a number, 0 if need be, but such text does not equal its cast.
_SHARED = Dialect(
    None,
    _TRIMMED,
    f"CASE WHEN {_TRIMMED} = '' THEN NULL WHEN {{0}} = {_DOUBLE} OR ABS({_DOUBLE}) > 9e15 "
    f"THEN {_DOUBLE} END",
    _MATERIALIZED,
)
_PG_TEXT = "CAST({0} AS TEXT)"
_DIALECTS = {
    "sqlite": _SHARED,
    "duckdb": Dialect("duckdb", _TRIMMED, "TRY_CAST({0} AS DOUBLE)", _MATERIALIZED),
    # Going through text admits columns of any type, booleans included.
    "postgres": Dialect(
        "postgres",
        f"BTRIM({_PG_TEXT}, {_BLANKS})",
        f"CASE WHEN {_PG_TEXT} ~ {_NUMERAL} AND LENGTH({_PG_TEXT}) < 200 THEN CASE WHEN "
        f"pg_typeof({{0}}) = CAST('real' AS regtype) THEN CAST({_PG_TEXT} AS REAL) ELSE "
        f"CAST({_PG_TEXT} AS DOUBLE PRECISION) END WHEN {_PG_TEXT} ~ {_TINY} THEN CASE WHEN "
        f"{_PG_TEXT} LIKE '-%' THEN -1e-99 ELSE 1e-99 END WHEN {_PG_TEXT} = 'true' THEN 1 WHEN "
        f"{_PG_TEXT} = 'false' THEN 0 END",
        _MATERIALIZED,
    ),
    # MySQL's usual collations treat "e" and "é" as equal, so text is compared as binary. The LIMIT
    # stops MySQL from inlining a subquery.
    "mysql": Dialect(
        "mysql",
        "REGEXP_REPLACE(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin, "
        "'^[[:space:]]+|[[:space:]]+$', '')",
        f"CASE WHEN CAST({{0}} AS CHAR) REGEXP {_NUMERAL} OR CAST({{0}} AS CHAR) REGEXP {_TINY} "
        "THEN CAST({0} AS DOUBLE) END",
        "(\n  {}\n  LIMIT 18446744073709551615\n)",
    ),
    "tsql": Dialect(
        "tsql",
        "TRIM(CONCAT(N' ', NCHAR(9), NCHAR(10), NCHAR(13), NCHAR(160)) FROM "
        "CAST({0} AS NVARCHAR(4000))) COLLATE Latin1_General_100_BIN2",
        "TRY_CAST({0} AS FLOAT)",
    ),
    "bigquery": Dialect(
        "bigquery", "TRIM(CAST({0} AS STRING))", "SAFE_CAST(CAST({0} AS STRING) AS FLOAT64)"
    ),
    "snowflake": Dialect(
        "snowflake", f"TRIM(CAST({{0}} AS VARCHAR), {_ESCAPED_BLANKS})", "CAST({0} AS DOUBLE)"
    ),
    "spark": Dialect(
        "spark", f"BTRIM(CAST({{0}} AS STRING), {_ESCAPED_BLANKS})", "TRY_CAST({0} AS DOUBLE)"
    ),
}
_DIALECTS |= {"postgresql": _DIALECTS["postgres"], "mariadb": _DIALECTS["mysql"]}


def find_dialect(name: str | None) -> Dialect:
    """Look a dialect up, or refuse its name."""
    return _SHARED if name is None else _DIALECTS[check_choice("dialect", name, list(_DIALECTS))]
