"""The paper's experiments, and the accuracy table."""
