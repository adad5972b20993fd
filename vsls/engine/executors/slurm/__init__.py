"""Jobs on Slurm. Begin with executor.py; node.py is the other end, on the compute node."""
