"""What the markers mean for each job. No clock and no I/O."""
