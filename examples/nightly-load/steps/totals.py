#!/usr/bin/env python3
import os
import sqlite3

day = os.environ["VSLS_WINDOW_START"][:10]
query = "select count(distinct region), count(*), sum(amount) from sales where day = ?"
print("{} regions, {} sales, {} in all".format(*sqlite3.connect("work/sales.db").execute(query, (day,)).fetchone()))
