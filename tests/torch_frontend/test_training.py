"""Training through compiled forward and backward graphs follows eager mode."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from torch_frontend.harness import assert_close, compiled


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 16, 3, stride=2), nn.GroupNorm(4, 16), nn.SiLU()),
        *(nn.AvgPool2d(2, 1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 10)),
    )


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(10, 16), nn.Linear(16, 10)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 2, 32, dropout, "gelu", batch_first=True) for dropout in (0.0, 0.1)
        )

    def forward(self, tokens):
        x, mask = self.embedding(tokens), nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(x).mean(1)


def losses(model, run, batches):
    torch.manual_seed(1)
    optimiser, found = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    for x, labels in batches:
        optimiser.zero_grad()
        loss = F.cross_entropy(run(x), labels)
        loss.backward()
        optimiser.step()
        found.append(loss.item())
    return found


def small_dynamic():
    return nn.Sequential(
        nn.Conv1d(3, 8, 3, stride=2),
        nn.GELU(),
        nn.Dropout(0.1),
        nn.AdaptiveAvgPool1d(2),
        nn.Flatten(),
        nn.Linear(16, 10),
    )


@pytest.mark.parametrize(
    ("make", "inputs", "dynamic"),
    [
        (cnn, lambda _: torch.randn(8, 3, 16, 16), False),
        (Transformer, lambda _: torch.randint(10, (4, 7)), False),
        (small_dynamic, lambda rows: torch.randn(rows, 3, 3 * rows + 1), True),
    ],
    ids=["cnn", "transformer", "open sizes"],
)
def test_twenty_steps_follow_eager_mode(make, inputs, dynamic):
    batches = [(x, torch.randint(10, (len(x),))) for x in (inputs(4), inputs(6))] * 10
    ours = make()
    theirs = copy.deepcopy(ours)
    expected = losses(theirs, theirs, batches)
    assert expected[-1] < expected[1] * 0.9
    assert_close(losses(ours, compiled(ours, dynamic=dynamic), batches), expected, rtol=0, atol=1e-3)
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("foreach", [False, True])
def test_a_compiled_optimiser(foreach):
    models = [nn.Linear(4, 3)]
    models.append(copy.deepcopy(models[0]))
    x = torch.randn(5, 4)
    for model, wrap in zip(models, (lambda step: compiled(step, fullgraph=False), lambda step: step)):
        optimiser = torch.optim.AdamW(model.parameters(), lr=0.1, foreach=foreach)
        step = wrap(optimiser.step)
        for _ in range(3):
            optimiser.zero_grad()
            model(x).square().sum().backward()
            step()
    assert_close(models[0].state_dict(), models[1].state_dict())


def test_each_draw_is_its_own_also_under_checkpointing():
    def block(x):
        return F.dropout((x * x).sin(), 0.5).cos()

    def function(x):
        return checkpoint(block, x, use_reentrant=False) * torch.randn_like(x) * torch.randn_like(x)

    x, results = torch.randn(4, 5, requires_grad=True), []
    for run in (compiled(function), function):
        torch.manual_seed(2)
        y = run(x)
        results.append((y, torch.autograd.grad(y.sum(), x)))
    assert_close(*results)


def test_a_retained_graph_runs_backward_again():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)), torch.randn(4, 3)
    expected = torch.autograd.grad(model(x).sum(), model[0].weight)
    fast = compiled(model)
    fast(x).sum().backward()
    loss = fast(x).sum()
    for retain in (True, False):
        assert_close(torch.autograd.grad(loss, model[0].weight, retain_graph=retain), expected)
