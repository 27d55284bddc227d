"""Faults that several threads meet at once."""

import numpy as np
import pytest

import ge
from api.samples import floats, model_of


@pytest.mark.parametrize(
    ("count", "ending"),
    [(200, "y = Erf(a) z = Erf(b)"), (20_000, "y = Add(a, b) z = Neg(v)")],
    ids=["on streams", "in one kernel"],
)
def test_a_message_holds_the_numbers_of_one_fault(count, ending):
    lookups = "[left] a = Gather(v, i) [right] b = Gather(w, j)"
    text = f"(int64[{count}] i, int64[{count}] j) => (float[] y, float[] z) {{ {lookups} {ending} }}"
    model = ge.compile(model_of(text, v=floats(3, 64), w=floats(5, 64)), threads=2)
    i, j = np.zeros((2, count), np.int64)
    i[: count // 2], j[count // 2 if count > 200 else 0 :] = 30, 50  # each thread meets its own as it starts
    for _ in range(200):
        with pytest.raises(ge.GeError, match=r"left.*index 30 .* size 3$|right.*index 50 .* size 5$"):
            model.run([i, j])
