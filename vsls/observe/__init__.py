"""Reading a run from outside. Nothing here changes it."""
