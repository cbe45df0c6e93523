"""The local web app of `deformstruct annotate`."""
