"""The PyTorch front end: from FX graphs of ATen operators to typed graphs. Only `registry` and `archives` work without torch."""
