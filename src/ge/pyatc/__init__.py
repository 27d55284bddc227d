"""The `atc` command, which is also `pyatc` and `python -m ge.pyatc`."""
