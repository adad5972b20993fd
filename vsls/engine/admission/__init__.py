"""When a ready job may go to an executor. Waiting for a file or a lock takes no slot."""
