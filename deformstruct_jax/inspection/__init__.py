"""Inspection of a trained run: its structure branch, its transport plan, and their statistics."""
