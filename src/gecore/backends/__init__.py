"""Back ends: from a plan to machine code."""
