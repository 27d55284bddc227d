"""Each operator against TensorFlow."""


import pytest

from tensorflow_frontend.cases import CASES
from tensorflow_frontend.harness import check


@pytest.mark.parametrize("name", CASES)
def test_operators_agree_with_tensorflow(name):
    check(CASES[name])
