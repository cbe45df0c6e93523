"""The detector: pyramid, encoder, queries, decoder and heads."""
