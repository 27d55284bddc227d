"""Reading an AIPP file, which is protobuf text."""

from __future__ import annotations

import difflib
import functools
import math
import re
from dataclasses import dataclass
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from gecore.errors import GeError

RGB, XRGB, GREY, NV12 = "RGB888_U8", "XRGB8888_U8", "YUV400_U8", "YUV420SP_U8"

_YUV_TO_BGR = (298, 516, 0, 298, -100, -208, 298, 0, 409)
_RGB_TO_YUV = (66, 129, 25, -38, -74, 112, 112, -94, -18)
_BIASES = (16, 128, 128)

_MATRIX = [f"matrix_r{row}c{column}" for row in range(3) for column in range(3)]
_PADDINGS = [f"{side}_padding_size" for side in ("top", "bottom", "left", "right")]
_SIZES = [f"{size}_{axis}" for size in ("src_image_size", "load_start_pos", "crop_size") for axis in "hw"]

# Each integer field, with its lowest and highest value.
_INTEGERS = {
    **dict.fromkeys(_SIZES, (0, 4096)),
    **dict.fromkeys(_PADDINGS, (0, 32)),
    **dict.fromkeys(_MATRIX, (-32768, 32767)),
    **{f"{side}_bias_{channel}": (0, 255) for side in ("input", "output") for channel in range(3)},
    **{f"mean_chn_{channel}": (-32768, 32767) for channel in range(4)},
    **dict.fromkeys(["related_input_rank", "max_src_image_size", "resize_output_w", "resize_output_h"], (0, 2**31 - 1)),
    "raw_rgbir_to_f16_n": (0, 31),
}
_FLOATS = [
    *(f"{name}_chn_{channel}" for name in ("min", "var_reci") for channel in range(4)),
    *("padding_value", "cpadding_value", "rotation_angle"),
]
_SWITCHES = [
    *("rbuv_swap_switch", "ax_swap_switch", "crop", "csc_switch", "padding"),
    *("resize", "support_rotation", "single_line_mode"),
]
_CHOICES = {"aipp_mode": ["static", "dynamic"], "input_format": [RGB, XRGB, GREY, NV12]}
_RESERVED = ["resize", "support_rotation", "rotation_angle", "single_line_mode", "cpadding_value"]


@dataclass(frozen=True)
class Aipp:
    """The preprocessing of one input. Pairs are (height, width), and a size of 0 stands for the model's."""

    input: int | str  # its index or its name
    image_format: str
    source_size: tuple[int, int]
    swap_channels: bool  # R with B, or U with V
    x_first: bool
    crop: tuple[tuple[int, int], tuple[int, int]] | None  # start and size
    matrix: tuple[int, ...] | None  # by rows
    input_bias: tuple[int, ...]
    output_bias: tuple[int, ...]
    offset: tuple[float, ...]  # subtracted from each channel
    scale: tuple[float, ...]
    padding: tuple[tuple[int, int], tuple[int, int]]  # above and below, left and right
    padding_value: float


def parse_aipp(text: str) -> list[Aipp]:
    """The `aipp_op` blocks of a file."""
    try:
        blocks = text_format.Parse(text, _file_class()()).aipp_op
    except text_format.ParseError as error:
        raise GeError(_explained(error)) from None
    if not blocks:
        raise GeError("there is no aipp_op { ... } in it")
    return [_read_block({field.name: _plain(field, value) for field, value in each.ListFields()}) for each in blocks]


def _plain(field: Any, value: Any) -> Any:
    return field.enum_type.values_by_number[value].name if field.enum_type else value


def _explained(error: text_format.ParseError) -> str:
    problem = re.sub(r"^\d+:\d+ : ", "", str(error))
    if unknown := re.search(r'no field named "(.*)"', problem):
        nearest = difflib.get_close_matches(unknown[1], ["aipp_op", *_INTEGERS, *_FLOATS, *_SWITCHES, *_CHOICES], 1)
        problem = f"there is no field '{unknown[1]}' here" + (f": did you mean '{nearest[0]}'?" if nearest else "")
    elif choice := re.search(r'Enum type "AippOp\.(\w+)_choice" has no value \w+ (.*)\.', problem):
        problem = f"{choice[1]} must be one of {', '.join(_CHOICES[choice[1]])}, not {choice[2]}"
    return f"line {error.GetLine()}: {problem}" if error.GetLine() else problem


def _read_block(given: dict[str, Any]) -> Aipp:
    _check_block(given)

    def pair(first: str, second: str, switch: str | None = None) -> tuple[int, int]:
        return (given.get(first, 0), given.get(second, 0)) if switch is None or given.get(switch) else (0, 0)

    def channels(prefix: str, defaults: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(given.get(f"{prefix}_{channel}", default) for channel, default in enumerate(defaults))

    matrix = tuple(map(given.get, _MATRIX, _YUV_TO_BGR if given["input_format"] == NV12 else _RGB_TO_YUV))
    crop = pair("load_start_pos_h", "load_start_pos_w"), pair("crop_size_h", "crop_size_w")
    return Aipp(
        input=given.get("related_input_name") or given.get("related_input_rank", 0),
        image_format=given["input_format"],
        source_size=pair("src_image_size_h", "src_image_size_w"),
        swap_channels=given.get("rbuv_swap_switch", False),
        x_first=given.get("ax_swap_switch", False),
        crop=crop if given.get("crop") else None,
        matrix=matrix if given.get("csc_switch") else None,
        input_bias=channels("input_bias", _BIASES),
        output_bias=channels("output_bias", _BIASES),
        offset=tuple(a + b for a, b in zip(channels("mean_chn", (0, 0, 0)), channels("min_chn", (0, 0, 0)))),
        scale=channels("var_reci_chn", (1.0, 1.0, 1.0)),
        padding=(pair(_PADDINGS[0], _PADDINGS[1], "padding"), pair(_PADDINGS[2], _PADDINGS[3], "padding")),
        padding_value=given.get("padding_value", 0.0),
    )


def _check_block(given: dict[str, Any]) -> None:
    if given.get("aipp_mode") == "dynamic":
        raise GeError("dynamic AIPP is not supported: write the parameters into the file, with aipp_mode: static")
    for name, choices in _CHOICES.items():
        if name not in given:
            raise GeError(f"aipp_op needs {name}, such as {choices[0]}")
    for name, value in given.items():
        if name in _RESERVED and value:
            raise GeError(f"{name} is reserved, and not supported")
        if name in _INTEGERS and not _INTEGERS[name][0] <= value <= _INTEGERS[name][1]:
            raise GeError(f"{name} must be from {_INTEGERS[name][0]} to {_INTEGERS[name][1]}, not {value}")
        if name in _FLOATS and not math.isfinite(value):
            raise GeError(f"{name} must be a finite number, not {value}")


@functools.cache
def _file_class() -> Any:
    """The file's protobuf message."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="aipp.proto")
    block = schema.message_type.add(name="AippOp")
    types = {
        **dict.fromkeys(_INTEGERS, field.TYPE_INT32),
        **dict.fromkeys(_FLOATS, field.TYPE_DOUBLE),
        **dict.fromkeys(_SWITCHES, field.TYPE_BOOL),
        **dict.fromkeys(_CHOICES, field.TYPE_ENUM),
        "related_input_name": field.TYPE_STRING,
    }
    for number, (name, kind) in enumerate(types.items(), 1):
        added = block.field.add(name=name, number=number, type=kind, label=field.LABEL_OPTIONAL)
        if name in _CHOICES:
            enum = block.enum_type.add(name=f"{name}_choice")
            added.type_name = f".AippOp.{enum.name}"
            for place, choice in enumerate(_CHOICES[name], 1):
                enum.value.add(name=choice, number=place)
    schema.message_type.add(name="AippFile").field.add(
        name="aipp_op", number=1, type=field.TYPE_MESSAGE, type_name=".AippOp", label=field.LABEL_REPEATED
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("AippFile"))
