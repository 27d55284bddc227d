"""Small changes to a file: to its bytes, to the fields of its protobuf message, or to the tokens of its text."""

import contextlib
import math
import random
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError, Message

NUMBERS = (0, 1, 2, 3, -1, -2, 7, 8, 33, 65, 255, 1000, 2**16, 2**31 - 1, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-30, 1e30, math.inf, -math.inf, math.nan)
TEXTS = ("", " ", ":", "x:0", "x:-1", "^x", "{0}", "%s", '"', "\\", "\0", "\n", "é", "²", "٣", "../x", "9" * 5000)


def change_bytes(data: bytes, rng: random.Random) -> bytes:
    result, place = bytearray(data), rng.randrange(len(data) + 1)
    match rng.randrange(6):
        case 0:
            del result[place : place + rng.choice((1, 2, 16, len(data)))]
        case 1:
            start = rng.randrange(len(data) + 1)
            result[place:place] = data[start : start + rng.choice((1, 8, 64))]
        case _:
            result[place : place + 1] = [rng.choice((0, 1, 127, 128, 255, rng.randrange(256), rng.randrange(32)))]
    return bytes(result)


def change_text(data: bytes, donor: bytes, rng: random.Random) -> bytes:
    tokens, others = (re.findall(r"\w+|\s+|.", text.decode(errors="replace")) or [""] for text in (data, donor))
    place = rng.randrange(len(tokens))
    match rng.randrange(8):
        case 0:
            del tokens[place : place + rng.choice((1, 2, 8))]
        case 1:
            tokens[place:place] = tokens[place : place + rng.choice((1, 2, 8))] * rng.choice((1, 2, 40, 2000))
        case 2:
            tokens[place] = rng.choice(TEXTS)
        case 3 | 4:
            words = [place for place, token in enumerate(tokens) if token.isidentifier()] or [place]
            tokens[rng.choice(words)] = rng.choice([token for token in others if token.isidentifier()] or others)
        case _:
            numbers = [place for place, token in enumerate(tokens) if token.isdecimal()] or [place]
            tokens[rng.choice(numbers)] = str(rng.choice(NUMBERS + FLOATS))
    return "".join(tokens).encode()


def change_message(kind: type[Message], data: bytes, donor: bytes, rng: random.Random) -> bytes:
    """Changes one field, perhaps to a value that a field of its kind has here or in the donor."""
    try:
        root, other = kind.FromString(data), kind.FromString(donor)
    except DecodeError:
        return change_bytes(data, rng)
    own, foreign = list(_fields(root)), list(_fields(other))
    if not own:
        return donor
    # By kind first, or the many fields that describe shapes would crowd out the few of attributes.
    chosen = rng.choice(list(dict.fromkeys(field for _, field in own)))
    message, field = rng.choice([pair for pair in own if pair[1] is chosen])
    if rng.random() < 0.1:
        field = rng.choice(message.DESCRIPTOR.fields)
    known = [x for owner, each in (*own, *foreign) if each is field for x in _values(owner, each)]
    with contextlib.suppress(ValueError, TypeError):  # a value that the field cannot hold
        _change_field(message, field, known, rng)
    return root.SerializeToString(deterministic=True)


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _values(message: Message, field: Any) -> list[Any]:
    value = getattr(message, field.name)
    return [value[key] for key in sorted(value)] if _is_map(field) else list(value) if field.is_repeated else [value]


def _fields(message: Message) -> Iterator[tuple[Message, Any]]:
    for field, _ in message.ListFields():
        yield message, field
        for value in _values(message, field):
            if isinstance(value, Message):
                yield from _fields(value)


def _new_value(old: Any, known: list[Any], rng: random.Random) -> Any:
    if isinstance(old, Message) or (known and rng.random() < (0.8 if isinstance(old, str) else 0.2)):
        return (
            type(old).FromString(rng.choice(known or [old]).SerializeToString())
            if isinstance(old, Message)
            else rng.choice(known)
        )
    if isinstance(old, bytes):
        return change_bytes(old, rng)
    if isinstance(old, int):
        return rng.choice((old + 1, old - 1, rng.randrange(30), rng.choice(NUMBERS), rng.choice(NUMBERS)))
    return rng.choice(FLOATS if isinstance(old, float) else TEXTS)


def _change_field(message: Message, field: Any, known: list[Any], rng: random.Random) -> None:
    holder = getattr(message, field.name)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif _is_map(field):
        if holder and rng.random() < 0.3:
            del holder[rng.choice(sorted(holder))]
        elif holder and isinstance(known[0], Message):
            holder[rng.choice(sorted(holder))].CopyFrom(_new_value(known[0], known, rng))
    elif field.is_repeated:
        items = [type(x).FromString(x.SerializeToString()) if isinstance(x, Message) else x for x in holder]
        place = rng.randrange(len(items) or 1)
        new = _new_value((items[place:] or known or [0])[0], known, rng)
        items[place : place + rng.choice((0, 1, 1))] = [new] * rng.choice((0, 1, 1, 1, 1, 2, 40))
        del holder[:]
        holder.extend(items)
    elif isinstance(holder, Message):
        holder.CopyFrom(_new_value(holder, known, rng))
    else:
        setattr(message, field.name, _new_value(holder, known, rng))
