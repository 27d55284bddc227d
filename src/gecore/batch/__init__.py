"""Running a model over the rows of Parquet files, on Ray Data. See docs/scale-out.md."""

import importlib.util

from gecore.errors import GeError

if not all(map(importlib.util.find_spec, ("ray", "pyarrow", "pandas"))):
    raise GeError("running over Parquet files needs Ray Data: install graph-engine[ray]")
