#!/usr/bin/env python3
"""Restores TARGET.sql.gz into a temporary database, and compares its rows with TARGET.json."""

import gzip
import json
import sqlite3
import sys
from pathlib import Path

from rows import row_counts

target, restored = sys.argv[1], sqlite3.connect("")
with gzip.open(f"{target}.sql.gz", "rt", encoding="utf-8", newline="") as dump:
    restored.executescript(dump.read())
found, expected = row_counts(restored), json.loads(Path(f"{target}.json").read_text())
if found != expected:
    sys.exit(f"restored {found}, but the database had {expected}")
print(f"restored {sum(found.values())} rows")
