"""What `scaled_dot_product_attention` becomes where it is traced with tensors of a GPU."""

from __future__ import annotations

import operator

import torch
from torch import fx

from gecore.frontends.torch.translation import meta_of

_ATTENTION = {f"aten._scaled_dot_product_{kind}_attention.default" for kind in ("flash", "efficient", "cudnn")}


def plain_attention(graph: fx.Graph) -> None:
    """PyTorch has three operators for attention on a GPU. Where only its result is used, all mean the CPU's."""
    for node in graph.nodes:
        if node.op != "call_function" or str(node.target) not in _ATTENTION:
            continue
        given = dict(zip((formal.name for formal in node.target._schema.arguments), node.args)) | node.kwargs
        query, key, is_causal = given["query"], given["key"], given.get("is_causal", False)
        only_result = all(
            user.target is operator.getitem and (user.args[1] == 0 or not user.users) for user in node.users
        )
        # The operators differ in which corner a causal mask starts from, unless it is square.
        is_plain = not is_causal or str(meta_of(query).shape[2]) == str(meta_of(key).shape[2])
        if only_result and is_plain and not given.get("dropout_p"):
            for unused in [user for user in node.users if user.args[1] != 0]:
                graph.erase_node(unused)
            result = node.meta["val"][0]
            node.target = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
            node.args = query, key, given["value"], 0.0, is_causal
            node.kwargs = {"attn_mask": given.get("attn_bias"), "scale": given.get("scale")}
            with result.fake_mode:
                node.meta["val"] = result, result.new_empty(result.shape[:-1], dtype=torch.float32)
