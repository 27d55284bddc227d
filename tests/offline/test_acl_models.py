"""Loading, querying and running models through acl."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from platform import machine

import numpy as np
import pytest

import acl
import ge
from api.samples import WEIGHT, addition, dense, floats, lookup, model_of
from gecore.runtime import _native
from offline.harness import (
    GE_PARAM_INVALID,
    INVALID_PARAM,
    NO_SUCH_GEAR,
    NO_SUCH_MODEL,
    SHAPE_INVALID,
    Program,
    compiled,
    dataset_of,
    fails,
    memory_of,
    ok,
)

NATIVE = Path(__file__).parents[2] / "native"


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("static"), dense(), "--input_shape=x:2,64")


@pytest.fixture(scope="module")
def ranged(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("ranged"), addition(), "--input_shape=a:8~20,3;b:8~20,3")


def assert_dense(results, x):
    np.testing.assert_allclose(results[0], np.maximum(x @ WEIGHT, 0), atol=1e-5, strict=True)


def test_querying_and_running_a_static_model(static):
    data = static.read_bytes()
    program = Program(ok(acl.mdl.load_from_mem(acl.util.bytes_to_ptr(data), len(data))))
    desc = program.desc
    assert (acl.mdl.get_input_name_by_index(desc, 0), program.output_names) == ("x", ["Relu_y:0:y"])
    assert acl.mdl.get_input_index_by_name(desc, "x") == (0, 0)
    assert acl.mdl.get_output_index_by_name(desc, "Relu_y:0:y") == acl.mdl.get_output_index_by_name(desc, "y") == (0, 0)
    assert ok(acl.mdl.get_input_dims(desc, 0)) == {"name": "x", "dimCount": 2, "dims": [2, 64]}
    assert ok(acl.mdl.get_output_dims(desc, 0))["dims"] == ok(acl.mdl.get_cur_output_dims(desc, 0))["dims"] == [2, 96]
    assert (acl.mdl.get_output_data_type(desc, 0), acl.mdl.get_output_format(desc, 0)) == (0, 2)
    assert (memory_of(program.inputs, 0)[1], memory_of(program.outputs, 0)[1]) == (512, 768)
    assert ok(acl.mdl.get_dynamic_batch(desc)) == {"batchCount": 0, "batch": []}
    assert_dense(program.run(floats(2, 64)), floats(2, 64))

    fails(acl.mdl.get_input_dims(desc, 1), INVALID_PARAM, "there is no input 1")
    fails(acl.mdl.get_input_index_by_name(desc, "z"), INVALID_PARAM, "no input 'z'")
    fails(acl.mdl.set_dynamic_batch_size(program.id, program.inputs, 0, 2), GE_PARAM_INVALID, "no gears")
    ok(acl.mdl.unload(program.id))
    assert acl.mdl.get_num_inputs(desc) == 1
    for result in (program.execute, lambda: acl.mdl.unload(program.id), lambda: acl.mdl.get_desc(desc, program.id)):
        fails(result(), NO_SUCH_MODEL, "no model with the id")
    ok(acl.mdl.destroy_desc(desc))
    fails(acl.mdl.get_input_dims(desc, 0), INVALID_PARAM, "is no model description")
    fails(acl.mdl.get_input_dims(acl.mdl.create_desc(), 0), INVALID_PARAM, "is empty")


def test_files_that_cannot_be_loaded(static, tmp_path):
    fails(acl.mdl.load_from_file(tmp_path / "absent.om"), 145002, "cannot open")
    for content, message in [(static.read_bytes()[:-1], "cut short"), (b"IMOD" + bytes(300), "Ascend")]:
        (tmp_path / "bad.om").write_bytes(content)
        fails(acl.mdl.load_from_file(str(tmp_path / "bad.om")), 545001, message)
    fails(acl.mdl.load_from_mem(acl.util.bytes_to_ptr(b"x"), 0), 145006, "0 bytes")
    fails(acl.mdl.load_from_mem(64, 100), INVALID_PARAM, "not this process's memory")
    fails(acl.mdl.bundle_load_from_file(static), 545001, "no bundle")


def test_datasets_are_checked_before_a_run(static):
    program = Program(static)

    def execute(inputs=program.inputs, outputs=program.outputs):
        return acl.mdl.execute(program.id, inputs, outputs)

    fails(execute(inputs=program.desc), INVALID_PARAM, "is no dataset")
    fails(execute(outputs=0), INVALID_PARAM, "is no dataset")
    fails(execute(inputs=dataset_of([512, 8])), GE_PARAM_INVALID, "1 inputs, but the dataset has 2")
    fails(execute(inputs=dataset_of([511])), GE_PARAM_INVALID, "'x' has 511 bytes, but float32[2, 64] takes 512")
    fails(execute(outputs=dataset_of([767])), GE_PARAM_INVALID, "767 bytes")
    buffer, (address, _) = acl.mdl.get_dataset_buffer(program.inputs, 0), memory_of(program.inputs, 0)
    ok(acl.update_data_buffer(buffer, address + 4, 512))
    fails(execute(), INVALID_PARAM, "its allocation ends after 508")
    ok(acl.rt.free(address))
    fails(execute(), INVALID_PARAM, "has been freed")
    ok(acl.destroy_data_buffer(buffer))
    fails(execute(), INVALID_PARAM, "input 'x' is destroyed")
    ok(acl.mdl.destroy_dataset(program.inputs))
    fails(acl.mdl.add_dataset_buffer(program.inputs, buffer), INVALID_PARAM, "is no dataset")


def test_ranges(ranged):
    program = Program(ranged)
    assert ok(acl.mdl.get_input_dims(program.desc, 0))["dims"] == [-1, 3]
    assert ok(acl.mdl.get_input_dims_range(program.desc, 0)) == {"rangeCount": 2, "range": [[8, 20], [3, 3]]}
    assert acl.mdl.get_output_size_by_index(program.desc, 0) == 20 * 3 * 4
    fails(program.execute(), SHAPE_INVALID, "set a tensor description")
    for batch in (8, 20):
        a, b = floats(batch, 3), floats(3, batch).T.copy()
        program.describe(0, a.shape)
        program.describe(1, b.shape)
        np.testing.assert_array_equal(program.run(a, b)[0], a + b, strict=True)
    fails(acl.mdl.execute(program.id, program.inputs, dataset_of([239])), GE_PARAM_INVALID, "239")
    for shape, code, message in [
        ((21, 3), SHAPE_INVALID, "size 21 on axis 0, outside 8~20"),
        ((20,), SHAPE_INVALID, "rank 1"),
        ((19, 3), 500002, "must be equal"),
    ]:
        program.describe(1, shape)
        fails(program.execute(), code, message)


def test_an_output_without_memory_is_given_some(tmp_path):
    program = Program(compiled(tmp_path, model_of("(int64[n] x) => (int64[] y) { y = NonZero(x) }")))
    assert memory_of(program.inputs, 0) == memory_of(program.outputs, 0) == (0, 0)
    assert ok(acl.mdl.get_input_dims_range(program.desc, 0))["range"] == [[0, -1]]
    program.inputs = dataset_of([32])
    program.describe(0, [4])
    fails(acl.mdl.execute_async(program.id, program.inputs, program.outputs, 0), INVALID_PARAM, "needs a buffer")
    assert program.run(np.int64([0, 5, 0, 7]))[0].tolist() == [[1, 3]]
    address, size = memory_of(program.outputs, 0)
    assert size == 16 and acl.rt.free(address) == 0


@pytest.mark.parametrize("compiler", ["atc", "ge.compile"])
def test_batch_gears(tmp_path, compiler):
    if compiler == "atc":
        compiled(tmp_path, dense(), "--input_shape=x:-1,64", "--dynamic_batch_size=1,8,4")
    else:
        ge.compile(dense(), "x:-1,64", dynamic_batch_size=[1, 8, 4]).save(tmp_path / "m.om")
    program = Program(tmp_path / "m.om")
    desc = program.desc
    assert ok(acl.mdl.get_dynamic_batch(desc)) == {"batchCount": 3, "batch": [1, 8, 4]}
    assert ok(acl.mdl.get_dynamic_hw(desc, -1))["hwCount"] == ok(acl.mdl.get_input_dynamic_gear_count(desc, -1)) == 0
    assert ok(acl.mdl.get_input_dims_range(desc, 0))["rangeCount"] == 0
    index = ok(acl.mdl.get_input_index_by_name(desc, "ascend_mbatch_shape_data"))
    assert (index, acl.mdl.get_num_inputs(desc)) == (1, 2)
    assert_dense(program.run(floats(8, 64)), floats(8, 64))
    ok(acl.mdl.set_dynamic_batch_size(program.id, program.inputs, index, 4))
    assert_dense(program.run(floats(4, 64)), floats(4, 64))
    assert [ok(get(desc, 0))["dims"][0] for get in (acl.mdl.get_output_dims, acl.mdl.get_cur_output_dims)] == [8, 4]
    fails(acl.mdl.set_dynamic_batch_size(program.id, program.inputs, index, 2), NO_SUCH_GEAR, "3 gears")
    fails(acl.mdl.set_dynamic_batch_size(program.id, program.inputs, 0, 4), INVALID_PARAM, "the index must be 1")


def test_image_size_gears(tmp_path):
    model = model_of("(float[1, 2, h, w] x) => (float[] y) { y = Neg(x) }")
    program = Program(compiled(tmp_path, model, "--input_shape=x:1,2,-1,-1", "--dynamic_image_size=2,6;5,3"))
    assert ok(acl.mdl.get_dynamic_hw(program.desc, -1)) == {"hwCount": 2, "hw": [[2, 6], [5, 3]]}
    assert (acl.mdl.get_input_size_by_index(program.desc, 0), acl.mdl.get_input_format(program.desc, 0)) == (120, 0)
    ok(acl.mdl.set_dynamic_hw_size(program.id, program.inputs, 1, 2, 6))
    np.testing.assert_array_equal(program.run(floats(1, 2, 2, 6))[0], -floats(1, 2, 2, 6), strict=True)
    fails(acl.mdl.set_dynamic_hw_size(program.id, program.inputs, 1, 5, 6), NO_SUCH_GEAR, "image size")


def test_gears_of_any_dims(tmp_path):
    program = Program(compiled(tmp_path, addition("m, n", "n"), "--input_shape=b:-1;a:2,-1", "--dynamic_dims=3,3;5,5"))
    gears = ok(acl.mdl.get_input_dynamic_dims(program.desc, -1, 2))
    assert ok(acl.mdl.get_input_dynamic_gear_count(program.desc, -1)) == 2
    assert [gear["dims"] for gear in gears] == [[2, 3, 3], [2, 5, 5]]
    fails(acl.mdl.get_input_dynamic_dims(program.desc, -1, 1), INVALID_PARAM, "room for 1")
    ok(acl.mdl.set_input_dynamic_dims(program.id, program.inputs, 2, gears[0]))
    np.testing.assert_array_equal(program.run(floats(2, 3), floats(3))[0], floats(2, 3) + floats(3), strict=True)
    wrong = {"name": "", "dimCount": 2, "dims": [3, 3]}
    fails(acl.mdl.set_input_dynamic_dims(program.id, program.inputs, 2, wrong), NO_SUCH_GEAR, "dims")


def test_a_stream_outlives_its_model_and_reports_a_failure_once(tmp_path):
    program, stream = Program(compiled(tmp_path, lookup(), "--input_shape=ids:1~4")), ok(acl.rt.create_stream())

    def submit(*ids):
        program.describe(0, [len(ids)])
        program.feed(np.int64(ids))
        ok(acl.mdl.execute_async(program.id, program.inputs, program.outputs, stream))

    submit(64)
    fails(acl.rt.synchronize_stream(stream), 500002, "embedding")
    submit(3, 1)
    ok(acl.mdl.unload(program.id))
    ok(acl.rt.synchronize_stream(stream))
    np.testing.assert_array_equal(program.results()[0], WEIGHT[[3, 1]])
    ok(acl.rt.destroy_stream(stream))


def test_threads_run_one_model_at_once(static):
    model = ok(acl.mdl.load_from_file(static))

    def work(scale):
        program, x = Program(model), floats(2, 64) * np.float32(scale)
        for _ in range(20):
            assert_dense(program.run(x), x)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, -1, 0.5]))


@pytest.mark.parametrize("sanitizers", [None, "thread", "address,undefined"])
def test_a_c_program(ranged, tmp_path, sanitizers):
    """As a user links it, and from the sources under the sanitizers."""
    installed = Path(_native.__file__).parent
    flags = ["-Wall", "-Wextra", "-Werror", "-pthread", NATIVE / "tests" / "acl_test.c", "-o", tmp_path / "program"]
    if sanitizers:
        flags += [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-D_GNU_SOURCE", "-std=c11"]
        flags += [f"-I{NATIVE}/include", f"-I{NATIVE}/runtime", *NATIVE.glob("acl/*.c"), *NATIVE.glob("runtime/*.c")]
    else:
        flags += ["-std=c99", "-pedantic", f"-I{installed}/include", f"-L{installed}/lib", "-lascendcl"]
        flags += [f"-Wl,-rpath,{installed}/lib"]
    subprocess.run(["cc", *flags], check=True)
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    fixed_addresses = ["setarch", machine(), "-R"]
    usable = shutil.which("setarch") and subprocess.run([*fixed_addresses, "true"]).returncode == 0
    result = subprocess.run([*fixed_addresses * bool(usable), tmp_path / "program", ranged], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
