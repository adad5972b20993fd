"""Schedules and windows. No clock and no I/O."""
