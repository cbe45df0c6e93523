"""The detector's loss terms."""
