"""This host: its name, processes, signals and time zones."""
