"""Files that several hosts use at once. Nothing here knows of jobs."""
