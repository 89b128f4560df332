"""What is done to the text of SQL before a database sees it."""

import datetime as dt
import re

_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
_DATE = re.compile(rf"{_QUOTED}|{_COMMENT}|\{{date\}}", re.DOTALL)
_TOKEN = re.compile(rf"{_QUOTED}|(?P<comment>{_COMMENT})|[^\s;]", re.DOTALL)


def dated_sql(text: str, date: dt.date, *, has_dates: bool = True) -> str:
    """Outside quotes {date} becomes a value, since 2027-01-31 by itself would be a subtraction.

    Unless the database `has_dates` as literals, that value is text.
    """
    value = f"'{date.isoformat()}'"
    if has_dates:
        value = f"DATE {value}"

    def fill(found: re.Match[str]) -> str:
        if found[0] == "{date}":
            return value
        return found[0].replace("{date}", date.isoformat())

    return _DATE.sub(fill, text)


def bare(statement: str) -> str:
    """Less the semicolon and the comments that end it, so that it can stand in brackets."""
    end = max((found.end() for found in _TOKEN.finditer(statement) if not found["comment"]), default=0)
    return statement[:end]


def identifier(*parts: str) -> str:
    """A name in standard quotes, with its schema before it."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
