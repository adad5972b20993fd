#!/usr/bin/env python3
"""Dumps a database to TARGET.sql.gz, and notes in TARGET.json how many rows each table had."""

import gzip
import json
import sqlite3
import sys
from pathlib import Path

from rows import row_counts

source, target = Path(sys.argv[1]).resolve(), sys.argv[2]
Path(target).parent.mkdir(parents=True, exist_ok=True)
try:
    database = sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)
    database.execute("BEGIN")  # so that the counts and the dump show the same moment
    Path(f"{target}.json").write_text(json.dumps(row_counts(database)))
except sqlite3.Error as error:
    sys.exit(f"{source}: {error}")
with gzip.open(f"{target}.sql.gz", "wt", encoding="utf-8", newline="") as dump:
    dump.writelines(f"{statement}\n" for statement in database.iterdump())
