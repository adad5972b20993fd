"""Running jobs. Begin with launch.py and loop.py."""
