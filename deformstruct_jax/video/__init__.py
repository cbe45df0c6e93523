"""Feature extraction from video files. Requires the `video` extra."""
