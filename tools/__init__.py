"""Benchmarks, diagnostics and data generators for developers."""
