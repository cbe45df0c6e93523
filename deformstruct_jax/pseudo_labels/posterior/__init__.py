"""Pseudo-segments from the posterior of a semi-Markov chain, estimated on the host before training."""
