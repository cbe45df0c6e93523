"""The work directory: its paths, lock, metadata, log and results."""
