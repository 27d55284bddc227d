"""Running atc, and running its result as a pyACL program does."""

import contextlib
import io
import platform
from dataclasses import dataclass

import numpy as np
import onnx

import acl
from ge.pyatc.__main__ import main

TAG = f"_linux_{platform.machine()}"
TO_DEVICE, TO_HOST = 1, 2
INVALID_PARAM, GE_PARAM_INVALID, NO_SUCH_MODEL, NO_SUCH_GEAR, SHAPE_INVALID = 100000, 145000, 145003, 145013, 145021
NUMPY_TYPES = {0: np.float32, 1: np.float16, 2: np.int8, 3: np.int32, 4: np.uint8, 9: np.int64}


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str


def atc(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main("atc", list(map(str, arguments)))
        except SystemExit as stop:
            return Result(stop.code, stdout.getvalue(), stderr.getvalue())


def try_to_compile(folder, model, *flags):
    onnx.save(model, folder / "source.onnx")
    return atc(f"--model={folder}/source.onnx", "--framework=5", f"--output={folder}/m", *flags)


def compiled(folder, model, *flags):
    """The path of the .om."""
    for old in folder.glob("m*.om"):
        old.unlink()
    result = try_to_compile(folder, model, *flags)
    assert result.status == 0, result.stdout
    [path] = folder.glob("m*.om")
    return path


def ok(result):
    *value, code = result if isinstance(result, tuple) else (None, result)
    assert code == 0, acl.get_recent_err_msg()
    return value[0]


def fails(result, code, message):
    assert (result[-1] if isinstance(result, tuple) else result) == code
    assert message in acl.get_recent_err_msg()


def dataset_of(sizes):
    """A size of 0 gives a buffer without memory."""
    dataset = acl.mdl.create_dataset()
    for size in sizes:
        ok(acl.mdl.add_dataset_buffer(dataset, acl.create_data_buffer(size and ok(acl.rt.malloc(size, 0)), size)))
    return dataset


def memory_of(dataset, index):
    buffer = acl.mdl.get_dataset_buffer(dataset, index)
    return acl.get_data_buffer_addr(buffer), acl.get_data_buffer_size_v2(buffer)


class Program:
    """A loaded model, with datasets of the sizes that it asks for."""

    def __init__(self, source):
        self.id = source if isinstance(source, int) else ok(acl.mdl.load_from_file(source))
        desc = self.desc = acl.mdl.create_desc()
        ok(acl.mdl.get_desc(desc, self.id))
        self.inputs = dataset_of(acl.mdl.get_input_size_by_index(desc, i) for i in range(acl.mdl.get_num_inputs(desc)))
        count = acl.mdl.get_num_outputs(desc)
        self.outputs = dataset_of(acl.mdl.get_output_size_by_index(desc, i) for i in range(count))
        self.output_names = [acl.mdl.get_output_name_by_index(desc, i) for i in range(count)]

    def feed(self, *arrays):
        for index, array in enumerate(arrays):
            ok(acl.rt.memcpy(*memory_of(self.inputs, index), acl.util.numpy_to_ptr(array), array.nbytes, TO_DEVICE))

    def describe(self, index, shape):
        desc = acl.create_tensor_desc(-1, list(shape), -1)
        ok(acl.mdl.set_dataset_tensor_desc(self.inputs, desc, index))
        acl.destroy_tensor_desc(desc)

    def execute(self):
        return acl.mdl.execute(self.id, self.inputs, self.outputs)

    def results(self):
        arrays = []
        for index in range(acl.mdl.get_dataset_num_buffers(self.outputs)):
            desc = acl.mdl.get_dataset_tensor_desc(self.outputs, index)
            shape = [acl.get_tensor_desc_dim(desc, axis) for axis in range(acl.get_tensor_desc_num_dims(desc))]
            data = acl.util.ptr_to_bytes(memory_of(self.outputs, index)[0], acl.get_tensor_desc_size(desc))
            arrays.append(np.frombuffer(data, NUMPY_TYPES[acl.get_tensor_desc_type(desc)]).reshape(shape))
        return arrays

    def run(self, *arrays):
        self.feed(*arrays)
        ok(self.execute())
        return self.results()
