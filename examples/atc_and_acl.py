"""GE's way to deploy ResNet-50, unchanged but for the missing card: compile with `atc`, and run through `acl`.

    python examples/atc_and_acl.py resnet50.onnx

The model's input must be called "image". One .om serves every batch from 1 to 8, and each answer is compared with
ONNX Runtime's.
"""

import argparse
import platform
import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime

import acl

ACL_FLOAT, ACL_FORMAT_NCHW, ACL_MEM_MALLOC_HUGE_FIRST = 0, 0, 0
ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST = 1, 2


def ok(result):
    """A call's value. Its code comes last, or alone."""
    *value, code = result if isinstance(result, tuple) else (None, result)
    if code != 0:
        sys.exit(f"acl failed with {code}: {acl.get_recent_err_msg()}")
    return value[0]


def compile_model(source, folder):
    flags = [f"--model={source}", "--framework=5", f"--output={folder}/resnet50", "--input_shape=image:1~8,3,224,224"]
    if subprocess.run([sys.executable, "-m", "ge.pyatc", *flags]).returncode != 0:  # the same as `atc`
        sys.exit(1)
    return f"{folder}/resnet50_linux_{platform.machine()}.om"  # a model with ranges is named after its host


class Buffer:
    """Device memory, in a dataset of its own."""

    def __init__(self, size):
        self.size = size
        self.memory = ok(acl.rt.malloc(size, ACL_MEM_MALLOC_HUGE_FIRST))
        self.buffer = acl.create_data_buffer(self.memory, size)
        self.dataset = ok(acl.mdl.add_dataset_buffer(acl.mdl.create_dataset(), self.buffer))

    def release(self):
        ok(acl.mdl.destroy_dataset(self.dataset))
        ok(acl.destroy_data_buffer(self.buffer))
        ok(acl.rt.free(self.memory))


def classify(model, source, result, images):
    address = acl.util.numpy_to_ptr(images)
    ok(acl.rt.memcpy(source.memory, source.size, address, images.nbytes, ACL_MEMCPY_HOST_TO_DEVICE))
    desc = acl.create_tensor_desc(ACL_FLOAT, list(images.shape), ACL_FORMAT_NCHW)
    ok(acl.mdl.set_dataset_tensor_desc(source.dataset, desc, 0))
    acl.destroy_tensor_desc(desc)

    ok(acl.mdl.execute(model, source.dataset, result.dataset))

    desc = acl.mdl.get_dataset_tensor_desc(result.dataset, 0)
    shape = [ok(acl.get_tensor_desc_dim_v2(desc, axis)) for axis in range(acl.get_tensor_desc_num_dims(desc))]
    logits = np.empty(shape, np.float32)
    address = acl.util.numpy_to_ptr(logits)
    ok(acl.rt.memcpy(address, logits.nbytes, result.memory, acl.get_tensor_desc_size(desc), ACL_MEMCPY_DEVICE_TO_HOST))
    return logits


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="ResNet-50, as an ONNX file")
    path = parser.parse_args().model

    ok(acl.init())
    ok(acl.rt.set_device(0))
    with tempfile.TemporaryDirectory() as folder:
        model = ok(acl.mdl.load_from_file(compile_model(path, folder)))
    desc = acl.mdl.create_desc()
    ok(acl.mdl.get_desc(desc, model))
    source = Buffer(acl.mdl.get_input_size_by_index(desc, 0))  # enough for the largest batch
    result = Buffer(acl.mdl.get_output_size_by_index(desc, 0))

    images = np.random.default_rng(0).standard_normal((8, 3, 224, 224), np.float32)
    reference = onnxruntime.InferenceSession(path)  # one image at a time, as the export's batch may be fixed
    expected = np.concatenate([reference.run(None, {"image": image[None]})[0] for image in images])
    for batch in (1, 3, 8):
        logits = classify(model, source, result, images[:batch])
        np.testing.assert_allclose(logits, expected[:batch], rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
        difference = np.abs(logits - expected[:batch]).max()
        print(f"batch {batch}: logits {list(logits.shape)}, within {difference:.1e} of ONNX Runtime's")

    source.release()
    result.release()
    ok(acl.mdl.destroy_desc(desc))
    ok(acl.mdl.unload(model))
    ok(acl.rt.reset_device(0))
    ok(acl.finalize())


if __name__ == "__main__":
    main()
