#!/usr/bin/env python3
"""Loads one region. Loading it again replaces what was loaded before."""

import csv
import os
import sqlite3
import sys

region, day = os.environ["VSLS_ITEM"], os.environ["VSLS_WINDOW_START"][:10]
if os.path.exists(f"work/break-{region}"):
    sys.exit(f"cannot load {region}: work/break-{region} exists")

with open(sys.argv[1], newline="") as file:
    rows = [(day, region, row["sale"], row["amount"]) for row in csv.DictReader(file) if row["region"] == region]
with sqlite3.connect("work/sales.db", timeout=60) as database:
    database.execute("begin immediate")
    database.execute("create table if not exists sales (day text, region text, sale integer, amount integer)")
    database.execute("delete from sales where day = ? and region = ?", (day, region))
    database.executemany("insert into sales values (?, ?, ?, ?)", rows)
print(f"loaded {len(rows)} sales of {region}")
