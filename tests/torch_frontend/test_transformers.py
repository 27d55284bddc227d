"""Small models from transformers, with random weights. `make test-torch-models` runs the published ones."""

import pytest
import torch
import transformers

import ge.torch
from torch_frontend.harness import assert_close, compiled, graphs_traced

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24, "vocab_size": 50}


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def test_generate_gives_the_same_tokens_with_three_compiles():
    config = transformers.LlamaConfig(**SMALL, num_key_value_heads=2, initializer_range=0.5)
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.randint(3, 50, (2, 6))
    mask = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]])
    settings = {"attention_mask": mask, "min_new_tokens": 10, "max_new_tokens": 10, "pad_token_id": 0}
    expected, before = model.generate(prompt, **settings), graphs_traced()
    model.forward = compiled(model.forward)
    assert model.generate(prompt, **settings).tolist() == expected.tolist()
    assert graphs_traced() - before <= 3 and len(expected[0, 6:].unique()) > 3


def test_bert_exports_with_open_sizes_and_named_outputs(tmp_path):
    module = transformers.BertModel(transformers.BertConfig(**SMALL)).eval()

    def inputs(rows, length):
        mask = (torch.arange(length) < torch.randint(1, length + 1, (rows, 1))).long()
        return {"input_ids": torch.randint(50, (rows, length)), "attention_mask": mask}

    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    given = inputs(2, 7)
    model = ge.torch.export(module, (), tmp_path / "bert.om", dict.fromkeys(given, axes), kwargs=given)
    for given in (inputs(3, 11), inputs(1, 1)):
        results = model.run({name: x.numpy() for name, x in given.items()})
        assert_close(
            {y.name: torch.from_numpy(array) for y, array in zip(model.outputs, results)}, dict(module(**given))
        )
