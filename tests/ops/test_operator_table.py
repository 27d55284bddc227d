"""docs/operators.md says what the code declares."""

import runpy
from pathlib import Path

TOOL = Path(__file__).parents[2] / "tools" / "write_operator_table.py"


def test_the_page_is_current():
    tool = runpy.run_path(str(TOOL))
    is_current = tool["PAGE"].read_text(encoding="utf-8") == tool["page"]()
    assert is_current, "docs/operators.md is out of date: run `python tools/write_operator_table.py`"
