"""Write models beyond the usual workloads, with random weights, for race.py.

python make_other_models.py FOLDER [NAME ...]
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers as t
from make_models import FirstOutput, export


def images(batch: int, side: int) -> torch.Tensor:
    return torch.randn(batch, 3, side, side)


def words(batch: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (batch, length))


RESNET18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
MODELS = {
    "resnet18_32x160": lambda: (t.ResNetForImageClassification(t.ResNetConfig(**RESNET18)), images(32, 160)),
    "convnext_tiny": lambda: (t.ConvNextForImageClassification(t.ConvNextConfig()), images(1, 224)),
    "mobilenet_v1_4": lambda: (t.MobileNetV1ForImageClassification(t.MobileNetV1Config()), images(4, 224)),
    "segformer_b0": lambda: (t.SegformerForSemanticSegmentation(t.SegformerConfig()), images(1, 384)),
    "distilbert_4x77": lambda: (t.DistilBertModel(t.DistilBertConfig()), words(4, 77)),
    "gpt2_300": lambda: (t.GPT2Model(t.GPT2Config(n_layer=4, use_cache=False)), words(1, 300)),
}


def main() -> None:
    folder, names = Path(sys.argv[1]), sys.argv[2:] or list(MODELS)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (folder / f"{name}.npz").exists():
            torch.manual_seed(0)
            model, x = MODELS[name]()
            # Untrained statistics would let the activations die out.
            for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
                norm.momentum = 1.0
            with torch.no_grad():
                model.train()(x)
            np.savez(folder / f"{name}.npz", **export(FirstOutput(model), {"x": x}, folder / f"{name}.onnx"))


if __name__ == "__main__":
    main()
