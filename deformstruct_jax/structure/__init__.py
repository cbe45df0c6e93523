"""The structure branch: anchors (SAM), alignment (DPA) and relations (RSO)."""
