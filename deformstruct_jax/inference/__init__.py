"""Prediction of segments with a trained model."""
