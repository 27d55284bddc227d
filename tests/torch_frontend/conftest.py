"""Each test starts with nothing compiled, and with the same random numbers."""

import pytest
import torch

import ge


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def compilations(monkeypatch):
    """The models that the backend has compiled."""
    models, real = [], ge.compile
    monkeypatch.setattr(ge, "compile", lambda *args, **kwargs: models.append(real(*args, **kwargs)) or models[-1])
    return models
