"""What acts: wrappers, the master loop, Slurm, the scheduler and notifiers."""
