"""Generators that label whole sequences before training, by self-training a cross-fitted classifier."""
