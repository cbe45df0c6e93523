"""The paper's tables and figures on any dataset: `python -m experiments.ablations --list`."""
