"""Turning a shell VSLS tree into job files. Its scripts are read, never run."""
