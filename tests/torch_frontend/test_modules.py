"""Layers that reach the backend as operators of their own, which no OpInfo entry has."""

import pytest
import torch
from torch import nn

from torch_frontend.harness import assert_like_eager

PADDING = torch.arange(5) >= torch.tensor([[5], [3]])


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_an_encoder_layer(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 12, activation=activation, batch_first=True, norm_first=norm_first).eval()
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    assert_like_eager(lambda x: (layer(x), layer(x, None, PADDING), layer(x, causal, PADDING)), torch.randn(2, 5, 8))


def test_the_fast_path_of_attention():
    layer = nn.MultiheadAttention(8, 2, batch_first=True).eval()

    def function(x):
        return layer(x, x, x, PADDING), layer(x, x, x, average_attn_weights=False), layer(x, x, x, need_weights=False)

    assert_like_eager(function, torch.randn(2, 5, 8))


@pytest.mark.parametrize("bias", [False, True])
def test_an_lstm_where_dynamo_may_trace_it(bias):
    with torch._dynamo.config.patch(allow_rnn=True):
        assert_like_eager(nn.LSTM(3, 4, bias=bias, bidirectional=True, batch_first=True).eval(), torch.randn(2, 5, 3))


def test_rotary_embeddings_in_complex_numbers():
    def rotated(x, angles):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles).conj()).flatten(2)

    assert_like_eager(rotated, torch.randn(2, 5, 8), torch.randn(5, 4), dynamic=True)


def test_attention_with_shared_heads_is_one_kernel(compilations):
    def attention(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    assert_like_eager(attention, torch.randn(2, 4, 40, 16), torch.randn(2, 2, 50, 16), torch.randn(2, 2, 50, 16))
    assert compilations[0].summary.kernels == 1
