"""Generation of pseudo-segments from point annotations."""
