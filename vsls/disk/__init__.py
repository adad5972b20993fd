"""The disk and the host: definitions, markers, runs, locks and processes."""
