"""Feature arrays, the extractor interface and the feature cache."""
