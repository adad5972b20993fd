"""Turning other tools' definitions into job files. What is imported is read, never run."""
