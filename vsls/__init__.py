"""Very simple Linux scheduler: a job chain runner whose whole state is files."""

__version__ = "0.1.0"
