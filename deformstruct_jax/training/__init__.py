"""The objective, the compiled step, the training loop and checkpoints."""
