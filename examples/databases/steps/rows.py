def row_counts(database):
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'")
    quoted = {name: name.replace('"', '""') for (name,) in tables.fetchall()}
    return {name: database.execute(f'SELECT count(*) FROM "{quoted[name]}"').fetchone()[0] for name in quoted}
