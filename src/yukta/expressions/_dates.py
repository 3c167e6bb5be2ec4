"""Arithmetic on ISO-8601 times, which are strings to an expression."""

import calendar
import re
from datetime import UTC, datetime, timedelta

from yukta.model import iso_time, shorten

from ._errors import Fault

_DURATION = re.compile(
    r"(?P<sign>[+-])?P(?=.)(?:(?P<years>\d{1,9})Y)?(?:(?P<months>\d{1,9})M)?"
    r"(?:(?P<weeks>\d{1,9})W)?(?:(?P<days>\d{1,9})D)?"
    r"(?:T(?=.)(?:(?P<hours>\d{1,15})H)?(?:(?P<minutes>\d{1,15})M)?"
    r"(?:(?P<seconds>\d{1,15}(?:\.\d{1,9})?)S)?)?",
    re.ASCII | re.IGNORECASE,
)
_DATE_LENGTH = len("2027-03-04")


def date_of(text: str) -> str:
    return _read_time(text).date().isoformat()


def shift(text: str, duration: str, direction: int) -> str:
    """Move a time. A bare date stays a date, unless the duration has a time of day."""
    match = _DURATION.fullmatch(duration)
    if match is None:
        raise Fault(f"'{shorten(duration)}' is not an ISO-8601 duration, such as PT90M or P7D")
    parts = match.groupdict("0")
    direction *= -1 if parts.pop("sign") == "-" else 1
    months = 12 * int(parts.pop("years")) + int(parts.pop("months"))
    moment = _read_time(text)
    try:
        rest = timedelta(**{unit: float(amount) for unit, amount in parts.items()})
        moment = _add_months(moment, direction * months) + direction * rest
        if len(text) <= _DATE_LENGTH and "T" not in duration.upper():
            return moment.date().isoformat()
        return iso_time(moment.timestamp())
    except (ValueError, OverflowError):
        raise Fault("the time falls outside the years 1 to 9999") from None


def _add_months(moment: datetime, months: int) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    _, last_day = calendar.monthrange(year, month + 1)
    return moment.replace(year=year, month=month + 1, day=min(moment.day, last_day))


def _read_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Fault(f"'{shorten(text)}' is not an ISO-8601 time") from None
