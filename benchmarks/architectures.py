"""Architectures from transformers, cut down to a few narrow layers with random weights, and published ONNX files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Sizes = dict[str, int]


@dataclass(frozen=True)
class Input:
    """Random values of a shape, in which a name stands for a size that an export may leave open."""

    shape: tuple[int | str, ...]
    kind: str = "floats"  # or "tokens", or "mask"

    def sample(self, sizes: Sizes, rng: np.random.Generator) -> np.ndarray:
        shape = [sizes[size] if isinstance(size, str) else size for size in self.shape]
        if self.kind == "floats":
            return rng.standard_normal(shape, np.float32)
        if self.kind == "tokens":
            return rng.integers(4, 100, shape)
        mask = np.ones(shape, np.int64)
        mask[1:, -2:] = 0
        return mask


@dataclass(frozen=True)
class Architecture:
    """`auto_class` and `config` are those of transformers. The architecture's name is its `model_type`."""

    auto_class: str
    inputs: dict[str, Input]
    config: dict[str, Any]
    noise: float = 1.0  # added to the initial weights; 1 keeps a signal's size from layer to layer


# A model is exported and timed at the first sizes. One with open sizes is checked at the second too.
SIZES: list[Sizes] = [
    {"batch": 2, "length": 48, "target": 12, "height": 128, "width": 160, "samples": 8000},
    {"batch": 3, "length": 37, "target": 5, "height": 192, "width": 128, "samples": 5003},
]

TEXT = {"input_ids": Input(("batch", "length"), "tokens"), "attention_mask": Input(("batch", "length"), "mask")}
TARGET = {
    "decoder_input_ids": Input(("batch", "target"), "tokens"),
    "decoder_attention_mask": Input(("batch", "target"), "mask"),
}
IMAGE = {"pixel_values": Input(("batch", 3, "height", "width"))}
SQUARE = {"pixel_values": Input(("batch", 3, 128, 128))}
SOUND = {"input_values": Input(("batch", "samples"))}

LAYERS = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
WORDS = {"vocab_size": 1000, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ENCODER = LAYERS | WORDS
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 32}
VISION = LAYERS | {"image_size": 128, "patch_size": 16}
SPEECH = LAYERS | {"conv_dim": (64,) * 7, "vocab_size": 32}
SIDES = {"layers": 1, "attention_heads": 4, "ffn_dim": 256}
BOTH = {"d_model": 128} | {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in SIDES.items()}
STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [32, 64, 128, 256]}
RESNET = STAGES | {"model_type": "resnet", "embedding_size": 32}
PYRAMID = RESNET | {"out_features": ["stage1", "stage2", "stage3", "stage4"]}
SWIN = {"image_size": 128, "embed_dim": 32, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4}

_classify, _segment = "AutoModelForImageClassification", "AutoModelForSemanticSegmentation"
_detect, _generate, _translate = "AutoModelForObjectDetection", "AutoModelForCausalLM", "AutoModelForSeq2SeqLM"

ARCHITECTURES = {
    "bert": Architecture("AutoModel", TEXT, ENCODER),
    "convnext": Architecture(_classify, IMAGE, STAGES),
    "llama": Architecture(_generate, TEXT, DECODER),
    "t5": Architecture(_translate, TEXT | TARGET, WORDS | {"d_model": 128, "d_kv": 32, "d_ff": 256, "num_layers": 1}),
    "wav2vec2": Architecture("AutoModelForCTC", SOUND, SPEECH),
    "swin": Architecture(_classify, IMAGE, SWIN),
    "segformer": Architecture(_segment, IMAGE, {"depths": [1, 1, 1, 1], "decoder_hidden_size": 64}),
    "detr": Architecture(_detect, IMAGE, BOTH | {"backbone_config": PYRAMID, "num_queries": 20}),
    "whisper": Architecture(
        "AutoModelForSpeechSeq2Seq",
        {"input_features": Input(("batch", 80, 200))} | TARGET,
        BOTH | WORDS | {"max_source_positions": 100, "decoder_start_token_id": 1},
    ),
    "deberta-v2": Architecture(
        "AutoModel",
        TEXT,
        ENCODER | {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]},
    ),
    "efficientnet": Architecture(
        _classify, IMAGE, {"width_coefficient": 0.5, "depth_coefficient": 0.3, "hidden_dim": 640}
    ),
    "mobilevit": Architecture(_segment, IMAGE, {"hidden_sizes": [32, 48, 64], "aspp_out_channels": 64}),
    "upernet": Architecture(
        _segment, SQUARE, {"backbone_config": PYRAMID, "hidden_size": 64, "use_auxiliary_head": False}
    ),
    "gpt2": Architecture(_generate, TEXT, WORDS | {"n_embd": 128, "n_layer": 2, "n_head": 4}),
    "dinov2": Architecture("AutoModel", IMAGE, VISION),
    "rt_detr": Architecture(
        _detect,
        SQUARE,
        {"backbone_config": RESNET | {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4]}}
        | BOTH
        | {"encoder_in_channels": [64, 128, 256], "encoder_hidden_dim": 128, "decoder_in_channels": [128] * 3}
        | {"num_queries": 20},
    ),
    "wav2vec2-conformer": Architecture("AutoModelForCTC", SOUND, SPEECH),
    "wavlm": Architecture("AutoModelForCTC", SOUND, SPEECH),
    "bart": Architecture(_translate, TEXT | TARGET, BOTH | WORDS),
    "regnet": Architecture(_classify, IMAGE, STAGES | {"groups_width": 8}),
    "mpnet": Architecture("AutoModel", TEXT, ENCODER),
    "modernbert": Architecture("AutoModel", TEXT, ENCODER | {"local_attention": 16}),
    "convbert": Architecture("AutoModel", TEXT, ENCODER | {"embedding_size": 128}),
    "gemma2": Architecture(_generate, TEXT, DECODER | {"sliding_window": 16}),
    "bloom": Architecture(_generate, TEXT, WORDS | {"hidden_size": 128, "n_layer": 2, "n_head": 4}),
    "gptj": Architecture(_generate, TEXT, WORDS | {"n_embd": 128, "n_layer": 2, "n_head": 4, "rotary_dim": 16}),
    "yolos": Architecture(_detect, IMAGE, VISION | {"image_size": [128, 128], "num_detection_tokens": 10}),
    "poolformer": Architecture(_classify, IMAGE, STAGES),
    "glpn": Architecture("AutoModelForDepthEstimation", IMAGE, {"depths": [1, 1, 1, 1]}),
    "swin2sr": Architecture(
        "AutoModelForImageToImage",
        {"pixel_values": Input(("batch", 3, 32, 32))},
        {"image_size": 32, "embed_dim": 36, "depths": [2], "num_heads": [3]},
    ),
    "clip": Architecture("AutoModel", TEXT | SQUARE, {"text_config": ENCODER, "vision_config": VISION}),
    "dac": Architecture(
        "AutoModel",
        {"input_values": Input(("batch", 1, 4096))},
        {"encoder_hidden_size": 8, "decoder_hidden_size": 128, "n_codebooks": 2, "codebook_size": 64},
        noise=0.3,  # its sines amplify rounding
    ),
}


@dataclass(frozen=True)
class Published:
    """An ONNX file on Hugging Face, with inputs for a batch size and a length."""

    repository: str
    file: str
    feeds: Callable[[Sizes, np.random.Generator], Feeds]
    given: str | None = None  # a tensor that rounding alone decides, so that both engines are fed one value of it
    rewrite: Callable[[Path, Path], None] | None = None  # from the published file to the one that is compared


def _sentences(sizes: Sizes, rng: np.random.Generator) -> Feeds:
    feeds = {name: source.sample(sizes, rng) for name, source in TEXT.items()}
    return feeds | {"token_type_ids": np.zeros_like(feeds["input_ids"])}


def _phonemes(sizes: Sizes, rng: np.random.Generator) -> Feeds:
    ids = rng.integers(4, 100, (1, sizes["target"]))
    without_noise = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": without_noise}


def _phonemes_and_voice(sizes: Sizes, rng: np.random.Generator) -> Feeds:
    voice = 0.1 * rng.standard_normal((1, 256), np.float32)
    return {"input_ids": rng.integers(43, 69, (1, sizes["target"])), "style": voice, "speed": np.ones(1, np.float32)}


def _fused_with_4_bits(source: Path, target: Path) -> None:
    """What ONNX Runtime's transformer optimiser and then its 4-bit quantiser make of a BERT."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.optimizer import optimize_model

    quantiser = MatMulNBitsQuantizer(optimize_model(str(source), "bert", opt_level=0).model, block_size=32)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


PUBLISHED = {
    "minilm": Published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", _sentences),
    "minilm_q4": Published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", _sentences, rewrite=_fused_with_4_bits),
    "piper": Published("rhasspy/piper-voices", "en/en_US/john/medium/en_US-john-medium.onnx", _phonemes),
    "kokoro": Published(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        _phonemes_and_voice,
        given="/decoder/decoder/generator/STFT_output_0",  # it takes the phases of bins that are all but empty
    ),
}
