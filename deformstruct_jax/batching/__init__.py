"""Training sequences, and their crops packed into fixed shapes."""
