"""Writing .om files, and reading sound and damaged ones."""

import io
import os
import struct
from dataclasses import replace
from platform import machine

import numpy as np
import pytest

from gecore.errors import GeError
from gecore.runtime._native import crc32c
from gecore.runtime.files import replace_atomically
from gecore.runtime.image import TensorSpec, Weight
from gecore.runtime.model import Model, load, open_for_inspection
from gecore.runtime.writer import write_image

X = np.zeros((1, 4), np.float32)
SECTION = struct.Struct("<IIQQ")


def encode(image):
    file = io.BytesIO()
    write_image(image, file)
    return bytearray(file.getvalue())


def reseal(data):
    """Makes the size and the checksums fit changed contents."""
    struct.pack_into("<QI", data, 16, len(data), crc32c(data[32:]))
    struct.pack_into("<I", data, 28, crc32c(data[:28]))
    return data


def sections(data):
    """Each is (kind, variant, offset, size)."""
    (count,) = struct.unpack_from("<I", data, 12)
    return list(SECTION.iter_unpack(data[32 : 32 + count * SECTION.size]))


def assemble(data, parts):
    """A file with the magic and version of `data`, made of (kind, variant, contents)."""
    file = bytearray(data[:12] + struct.pack("<I", len(parts)))
    for index, (kind, variant, contents) in enumerate(parts):
        file += bytes(-len(file) % 4096)
        SECTION.pack_into(file, 32 + index * SECTION.size, kind, variant, len(file), len(contents))
        file += contents
    return reseal(file)


def parts_of(data, variant):
    return [(kind, old and variant, data[offset : offset + size]) for kind, old, offset, size in sections(data)]


def test_the_checksum_is_crc32c():
    assert crc32c(b"123456789") == 0xE3069283
    assert crc32c(b"6789", crc32c(b"12345")) == 0xE3069283


def test_a_saved_model_loads_as_it_was(add, add_image, tmp_path):
    path = tmp_path / "add.om"
    add.save(path)
    assert path.read_bytes() == encode(add_image)
    for model in (load(path), load(str(path)), load(path.read_bytes()), open_for_inspection(path)):
        assert model.inputs + model.optional_inputs == add_image.inputs
        assert (model.outputs, model.info) == (add_image.outputs, add_image.info)
        assert model.run(X)[0].tolist() == [[1, 2, 3, 4]]


def test_large_weights_are_aligned_and_produced_in_order(make_image, tmp_path):
    large = np.random.default_rng(0).integers(0, 256, (2500, 2001), np.uint8).T
    produced = []
    weights = [
        Weight(64, lambda: produced.append("large") or large),
        Weight(0, lambda: produced.append("small") or np.array(0x0201, np.int16)),
    ]
    size = 64 + large.size + 10
    path = tmp_path / "large.om"
    Model.from_image(make_image("read_weights", weights=weights, weight_bytes=size)).save(path)
    assert produced == ["small", "large"]
    assert sections(path.read_bytes())[-1][2:] == (2 << 20, size)
    (stored,) = load(path).run(np.int64([0, size, 0, 0]))
    assert stored.tobytes() == b"\1\2" + bytes(62) + large.tobytes() + bytes(10)


@pytest.mark.parametrize("offsets", [(0, 4), (0, 12)])
def test_weights_that_overlap_or_overflow_are_refused(make_image, offsets):
    weights = [Weight(offset, lambda: np.zeros(8, np.uint8)) for offset in offsets]
    with pytest.raises(ValueError, match="overlap"):
        encode(make_image("loop", weights=weights, weight_bytes=16))


def test_a_type_that_the_runtime_lacks_is_refused(make_image):
    with pytest.raises(GeError, match="'z' has type complex64"):
        encode(make_image("loop", inputs=[TensorSpec("z", np.dtype(np.complex64), (), ())]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:5], "is cut short"),
        (lambda data: data[:-1], "is cut short"),
        (lambda data: data + b"\0", "extra bytes"),
        (lambda data: b"\x08\x07\x12\x07pytorch", "is not an .om file"),
        (lambda data: b"IMOD" + bytes(300), "Ascend"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git-LFS pointer"),
        (lambda data: reseal(data[:8] + b"\2" + data[9:]), "format version 2"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(add_image, tmp_path, change, message):
    path = tmp_path / "bad.om"
    path.write_bytes(change(encode(add_image)))
    with pytest.raises(GeError, match=f"bad.om .*{message}"):
        load(path)


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    cases = [(tmp_path / "none", "No such file"), (tmp_path, "is a directory"), (tmp_path / "fifo", "is a pipe")]
    for source, message in [*cases, ("a\0b", "null character"), (3, "from a path or from bytes")]:
        with pytest.raises(GeError, match=message):
            load(source)


def test_a_changed_byte_anywhere_is_noticed(add_image):
    data = encode(add_image)
    for position in [*range(8, 200), *range(200, len(data), 97), len(data) - 1]:
        damaged = data.copy()
        damaged[position] ^= 0x10
        with pytest.raises(GeError, match="is damaged"):
            load(damaged)


def test_malformed_tables_with_good_checksums_never_crash_the_reader(add_image):
    data = encode(replace(add_image, faults=("one", "two")))
    tables_end = max(offset + size for kind, _, offset, size in sections(data) if kind not in (5, 6))
    refused = 0
    for position in [12, *range(32, tables_end, 8)]:
        for value in (-(2**63), -1, 0, 33, 4096, 2**63 - 1):
            changed = data.copy()
            struct.pack_into("<q", changed, position, value)
            try:
                assert open_for_inspection(reseal(changed)).summary
            except GeError:
                refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "aarch64" if machine() == "x86_64" else "x86_64"}, f"but this machine is {machine()}"),
        ({"features": ("warp", "sse2" if machine() == "x86_64" else "neon", "flux")}, "lacks: warp, flux\\."),
    ],
)
def test_a_model_for_another_machine_can_be_saved_and_inspected_but_not_run(add_image, tmp_path, changes, message):
    path = tmp_path / "foreign.om"
    Model.from_image(replace(add_image, **changes)).save(path)
    model = open_for_inspection(path)
    assert model.summary.kernels == 1
    with pytest.raises(GeError, match=message):
        model.run(X)
    with pytest.raises(GeError, match=message):
        load(path)


def test_cpu_features_agree_with_llvm(add_image):
    from llvmlite import binding

    def loads(feature):
        try:
            return bool(load(encode(replace(add_image, features=(feature,)))))
        except GeError:
            return False

    present = binding.get_host_cpu_features()
    names = [
        "sse4.2",
        "avx",
        "avx2",
        "fma",
        "f16c",
        "bmi",
        "bmi2",
        "lzcnt",
        "movbe",
        "popcnt",
        "avxvnni",
        "neon",
        "crc",
    ]
    names += [f"avx512{suffix}" for suffix in ("f", "bw", "dq", "vl", "cd", "vnni", "bf16", "fp16")]
    assert {name for name in names if loads(name)} == {name for name in names if present.get(name)}


def test_code_for_a_newer_abi_is_refused(add_image):
    data = encode(add_image)
    (target,) = (offset for kind, _, offset, _ in sections(data) if kind == 2)
    struct.pack_into("<q", data, target, 99)
    with pytest.raises(GeError, match="ABI version 99"):
        load(reseal(data))


def test_the_first_variant_that_runs_here_is_chosen_and_unknown_sections_are_skipped(add_image):
    def variant(number, features):
        weights = [Weight(0, lambda: np.full(4, number, np.float32))]
        return parts_of(encode(replace(add_image, features=features, weights=weights)), number)

    parts = [(77, 0, b"from a later version"), *variant(1, ("warp",)), *variant(2, ())[1:], *variant(3, ())[1:]]
    assert load(assemble(encode(add_image), parts)).run(X)[0].tolist() == [[2, 2, 2, 2]]


def test_tables_that_would_take_long_to_weigh_are_refused(add_image):
    with pytest.raises(GeError, match="too many sections"):
        load(encode(replace(add_image, fallbacks=[replace(add_image, code=b"", entry=0)] * 300)))
    for changes in ({"features": ("x",) * 3000}, {"state_words": 2**40}):
        with pytest.raises(GeError, match="malformed"):
            load(encode(replace(add_image, **changes)))


@pytest.mark.parametrize("info", [{"memory": [1]}, {"memory": "abc"}, {"memory": 3}, {"host_operators": 1}])
def test_a_malformed_summary_is_refused(add_image, info):
    with pytest.raises(GeError, match="malformed"):
        load(encode(replace(add_image, info=info))).summary  # noqa: B018


def test_saving_over_a_loaded_file_harms_neither(add, make_image, tmp_path):
    path = tmp_path / "model.om"
    add.save(path)
    loaded = load(path)
    loaded.save(path)
    Model.from_image(make_image("loop")).save(path)
    assert loaded.run(X)[0].tolist() == [[1, 2, 3, 4]]
    assert load(path).inputs[0].name == "x"
    assert os.listdir(tmp_path) == ["model.om"]


def test_a_failed_write_keeps_the_old_file(add, tmp_path):
    path = tmp_path / "model.om"
    path.write_bytes(b"old")
    with pytest.raises(GeError, match="No space left"), replace_atomically(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    for bad, message in [(tmp_path, "is a directory"), (tmp_path / "none" / "model.om", "No such file")]:
        with pytest.raises(GeError, match=message):
            add.save(bad)
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["model.om"]


def test_a_released_model_leaves_no_descriptor_or_mapping(add_image, tmp_path):
    path = tmp_path / "released.om"
    path.write_bytes(encode(add_image))
    descriptors = len(os.listdir("/proc/self/fd"))
    load(path).run(X)
    Model.from_image(add_image).run(X)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    with open("/proc/self/maps") as maps:
        assert str(path) not in maps.read()
