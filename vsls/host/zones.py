"""Time zones, as functions from an instant to its offset."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime

from vsls.text import did_you_mean, quoted


def load_zone(name: str) -> Callable[[int], int]:
    """The host's own zone if there is no name."""
    if not name:
        return lambda instant: time.localtime(instant).tm_gmtoff
    from zoneinfo import ZoneInfo, available_timezones

    try:
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {zone_name.lower(): zone_name for zone_name in available_timezones()}
        if name.lower() not in known:
            raise ValueError(f"unknown time zone {quoted(name)}{did_you_mean(name, known.values())}") from None
        zone = ZoneInfo(known[name.lower()])

    def offset(instant: int) -> int:
        delta = datetime.fromtimestamp(instant, zone).utcoffset()
        return int(delta.total_seconds()) if delta else 0

    return offset
