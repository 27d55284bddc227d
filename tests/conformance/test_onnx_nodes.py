"""The node tests that ship with the installed onnx, through ge.onnx_backend, at their own tolerances.

Each that does not pass must be listed in known_failures.txt, and a listed one that passes fails the run.
"""

from pathlib import Path

import pytest

import ge
from node_cases import check, load_cases


def known_failures():
    """The reason for each name. In the file, a reason is followed by its tests' names, indented."""
    reasons, reason = {}, ""
    for line in Path(__file__).with_name("known_failures.txt").read_text().splitlines():
        if line.startswith(" "):
            reasons[line.strip()] = reason
        else:
            reason = line
    return reasons


def pytest_generate_tests(metafunc):
    # A listed test may be refused or give other numbers, but must not crash.
    failures = (ge.GeError, AssertionError)
    marks = {name: pytest.mark.xfail(reason=reason, raises=failures) for name, reason in known_failures().items()}
    cases = [pytest.param(case, id=case.name, marks=marks.get(case.name, ())) for case in load_cases()]
    metafunc.parametrize("case", cases)


def test_node(case):
    check(case, ge.onnx_backend.prepare(case.model, cache=False).run)
