"""The date of a run, and {date} in locations."""

import datetime as dt
import os
from typing import Any
from zoneinfo import ZoneInfo

from pca_tasks.errors import PCAError
from pca_tasks.settings import Settings

Date = dt.date | str | None


def run_date(date: Date, timezone: str) -> dt.date:
    """The given date; a moment's date in the zone; or today there."""
    date = dt.datetime.now(dt.UTC) if date is None else date
    if isinstance(date, dt.datetime):
        return date.astimezone(ZoneInfo(timezone)).date() if date.tzinfo else date.date()
    try:
        return date if isinstance(date, dt.date) else dt.date.fromisoformat(date)
    except (ValueError, TypeError):
        raise PCAError(f"date must be a day such as 2027-01-31, not {date!r}.") from None


def dated(where: Any, date: dt.date) -> Any:
    """The location, or list of them, with {date} filled in. Anything else is left as it is."""
    if isinstance(where, str | os.PathLike):
        return os.fspath(where).replace("{date}", date.isoformat())
    if isinstance(where, list | tuple) and where and isinstance(where[0], str | os.PathLike):
        return [dated(item, date) for item in where]
    return where


def dated_settings(settings: Settings, date: dt.date) -> Settings:
    places = {name: getattr(settings, name) for name in ("scores_path", "align_to", "contract")}
    return settings.model_copy(update={name: dated(where, date) for name, where in places.items()})
