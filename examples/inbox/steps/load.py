#!/usr/bin/env python3
"""Loads a partner's orders into work/orders.db, or with --check only reads them."""

import csv
import hashlib
import sqlite3
import sys
from pathlib import Path

path = Path(sys.argv[-1])
try:
    data = path.read_bytes()
    orders = [(row["order"], int(row["cents"])) for row in csv.DictReader(data.decode("utf-8-sig").splitlines())]
except (OSError, KeyError, TypeError, ValueError) as error:
    sys.exit(f"{path.name} can't be loaded: {error!r}")
if sys.argv[1] != "--check":
    # The file is noted in the same transaction as its rows, so no crash can make it load twice.
    with sqlite3.connect("work/orders.db") as database:
        database.execute("CREATE TABLE IF NOT EXISTS files (name, sha256, PRIMARY KEY (name, sha256))")
        database.execute("CREATE TABLE IF NOT EXISTS orders (id, cents)")
        noted = database.execute(
            "INSERT OR IGNORE INTO files VALUES (?, ?)", (path.name, hashlib.sha256(data).hexdigest())
        )
        database.executemany("INSERT INTO orders VALUES (?, ?)", orders if noted.rowcount else [])
    print(f"loaded {len(orders)} orders" if noted.rowcount else "it was loaded before")
