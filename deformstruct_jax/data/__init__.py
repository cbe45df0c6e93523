"""Dataset loading: discovery, splits, timing, annotations and validation."""
