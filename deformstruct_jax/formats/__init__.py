"""Readers and writers of annotation and segment files."""
