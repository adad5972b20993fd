"""Starting the runs that are due."""
