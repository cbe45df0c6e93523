"""Metrics: mAP, point mAP, error counts and statistics of the learned structure."""
