"""Users' passes, written in GE's operators, on PyTorch's models."""

import numpy as np
import torch

import ge
from ge import passes
from ge.es.all import Relu, Reshape, Transpose


class Views(torch.nn.Module):
    def forward(self, x):
        return x.view(x.shape[0], 2, 3).transpose(1, 2).relu()


def test_a_pattern_finds_views_and_transposes():
    program = torch.export.export(Views(), (torch.ones(4, 6),), dynamic_shapes=({0: torch.export.Dim("n", max=9)},))

    @passes.register_fusion_pass(name="DropRelu", stage=passes.PassStage.AFTER_INFER_SHAPE)
    class DropRelu(passes.PatternFusionPass):
        @passes.pattern
        def views(self, inputs):
            return Relu(Transpose(Reshape(inputs[0], inputs[1]), inputs[2]))

        def replacement(self, inputs):
            return Transpose(Reshape(inputs[0], inputs[1]), inputs[2])

    try:
        model = ge.compile(program)
    finally:
        passes.clear_registered_passes()
    x = np.arange(-9, 9, dtype=np.float32).reshape(3, 6)
    np.testing.assert_array_equal(model.run([x])[0], x.reshape(3, 2, 3).transpose(0, 2, 1))
