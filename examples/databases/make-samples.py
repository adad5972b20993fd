"""Makes five small databases in work/live."""

import sqlite3
from pathlib import Path

Path("work/live").mkdir(parents=True, exist_ok=True)
for size, name in enumerate(["shop", "wiki", "mail", "hr 2030", "tickets"], 1):
    with sqlite3.connect(f"work/live/{name}.db") as database:
        database.execute("CREATE TABLE IF NOT EXISTS entries (number, text)")
        database.executemany("INSERT INTO entries VALUES (?, ?)", [(n, f"entry {n}") for n in range(size * 100)])
