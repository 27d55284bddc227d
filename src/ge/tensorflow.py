"""`ge.tensorflow.function`, which stands where `tf.function` does.

@ge.tensorflow.function
def predict(images):
    return model(images, training=False)
"""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

import ge
from ge._tensorflow_trace import Trace, tf
from gecore.errors import GeError

__all__ = ["Function", "function"]

# Those of tf.function's options that only bear on tracing.
_TRACING_OPTIONS = ("autograph", "experimental_autograph_options")


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    *,
    reduce_retracing: bool = False,
    jit_compile: bool | None = None,
    **options: Any,
) -> Any:
    """Compiles a function of TensorFlow tensors to native code. Use it with or without arguments, also on methods.

    Args:
        func: takes and returns tensors, in any nest of tuples, lists and dicts. It is traced and compiled for each
            new set of shapes, types and Python values.
        input_signature: a `tf.TensorSpec` for each argument. Sizes that are None there stay open in one compiled model.
        reduce_retracing: whether a size that has changed between calls is left open from then on.
        jit_compile: either way, the function is compiled by graph-engine and not by XLA.
        options: `autograph` and `experimental_autograph_options`, as for `tf.function`.
    """
    reduce_retracing |= bool(options.pop("experimental_relax_shapes", False))  # the older names
    options.pop("experimental_compile", None)
    if unknown := options.keys() - set(_TRACING_OPTIONS):
        raise GeError(f"ge.tensorflow.function has no option '{min(unknown)}'")
    decorate = functools.partial(Function, input_signature=input_signature, relaxes=reduce_retracing, options=options)
    return decorate if func is None else decorate(func)


class Function:
    """What `function` gives. Called while TensorFlow traces another function, it becomes a part of that one."""

    def __init__(
        self, func: Callable[..., Any], input_signature: Sequence[Any] | None, relaxes: bool, options: Mapping[str, Any]
    ) -> None:
        if not callable(func):
            raise GeError(f"ge.tensorflow.function needs a function, not {type(func).__name__}")
        if isinstance(func, tf.types.experimental.PolymorphicFunction):
            func, input_signature = func.python_function, input_signature or func.input_signature
        functools.update_wrapper(self, func, updated=())
        self.python_function, self.input_signature = func, input_signature
        self._relaxes, self._options = relaxes, options
        self._parameters = inspect.signature(func)
        self._traces: dict[Hashable, list[Trace]] = {}
        self._lock = threading.RLock()

    @property
    def models(self) -> list[ge.Model]:
        """The compiled model of each trace so far."""
        return [trace.model for traces in self._traces.values() for trace in traces]

    @functools.cached_property
    def tf_function(self) -> Any:
        """The same function as a `tf.function`, for what needs one, such as `tf.saved_model.save`."""
        return tf.function(self.python_function, self.input_signature, **self._options)

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Any:
        """TensorFlow's own trace, to export or to give to `ge.compile`."""
        return self.tf_function.get_concrete_function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        """Each object has traces of its own, which live as long as it does."""
        if instance is None:
            return self
        key = f"_ge_function_{id(self)}"
        bound = vars(instance).get(key)
        if bound is None or bound.python_function.__self__ is not instance:  # the second holds in a copy
            method = types.MethodType(self.python_function, instance)
            bound = vars(instance)[key] = Function(method, self.input_signature, self._relaxes, self._options)
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            return self.tf_function(*args, **kwargs)
        bound = self._parameters.bind(*args, **kwargs)
        bound.apply_defaults()
        layout, specs = self._conformed(bound.args, bound.kwargs)
        leaves = [
            tf.convert_to_tensor(x) if isinstance(x, np.ndarray | np.generic) else x for x in tf.nest.flatten(layout)
        ]
        tensors = [x for x in leaves if isinstance(x, tf.Tensor)]
        shapes = [spec.shape if spec.shape.rank is not None else x.shape for spec, x in zip(specs, tensors)]
        shapes += [x.shape for x in tensors[len(shapes) :]]
        key = repr(tf.nest.pack_sequence_as(layout, [None] * len(leaves))), *map(_key_of, leaves)
        with self._lock:
            traces = self._traces.setdefault(key, [])
            trace = next((trace for trace in traces if trace.takes(shapes)), None)
            if trace is None:
                if self._relaxes and traces:
                    shapes = [new.most_specific_compatible_shape(old) for new, old in zip(shapes, traces[-1].shapes)]
                traces.append(trace := self._trace(layout, leaves, shapes))
        return trace.run(tensors)

    def _conformed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        """The arguments, with tensors wherever the input signature has a spec, and those specs."""
        if self.input_signature is None:
            return (args, kwargs), []

        def converted(spec: Any, x: Any) -> Any:
            tensor = tf.convert_to_tensor(x, dtype_hint=spec.dtype) if tf.is_tensor(x) else tf.constant(x, spec.dtype)
            if not spec.is_compatible_with(tensor):
                raise ValueError(f"{tensor.dtype.name}{tensor.shape} is no {spec.dtype.name}{spec.shape}")
            return tensor

        signature = tuple(self.input_signature)
        try:
            first = tf.__internal__.nest.map_structure_up_to(
                signature, converted, signature, args[: len(signature)], check_types=False
            )
        except (TypeError, ValueError) as error:
            raise GeError(f"the arguments do not fit the input_signature: {error}") from None
        return ((*first, *args[len(signature) :]), kwargs), tf.nest.flatten(signature)

    def _trace(self, layout: Any, leaves: Sequence[Any], shapes: Sequence[Any]) -> Trace:
        places = [place for place, x in enumerate(leaves) if isinstance(x, tf.Tensor)]
        specs = [tf.TensorSpec(shape, leaves[place].dtype) for place, shape in zip(places, shapes)]
        others = [None if place in places else x for place, x in enumerate(leaves)]
        layout = tf.nest.pack_sequence_as(layout, [0] * len(leaves))  # so that no argument is kept alive
        function = self.python_function

        def of_tensors(*tensors: Any) -> Any:
            given = dict(zip(places, tensors))
            args, kwargs = tf.nest.pack_sequence_as(layout, [given.get(place, x) for place, x in enumerate(others)])
            return function(*args, **kwargs)

        return Trace(tf.function(of_tensors, **self._options).get_concrete_function(*specs), shapes, others)


def _key_of(leaf: Any) -> object:
    """What a trace depends on. Variables count by identity, and their trace keeps them alive."""
    if isinstance(leaf, tf.Tensor):
        return leaf.dtype, leaf.shape.rank
    if isinstance(leaf, tf.RaggedTensor | tf.SparseTensor):
        raise GeError(f"a {type(leaf).__name__} cannot be an argument: pass the dense tensors that it is made of")
    if isinstance(leaf, tf.__internal__.CompositeTensor | tf.Variable):
        return id(leaf)
    if isinstance(leaf, float | complex):  # NaN is not equal to itself, and -0.0 is equal to 0.0
        return type(leaf), repr(leaf)
    try:
        hash(leaf)
    except TypeError:
        raise GeError(
            f"a {type(leaf).__name__} cannot be an argument: it has no hash, so a change to it would go unnoticed. "
            "Make it immutable, or pass its parts"
        ) from None
    return type(leaf), leaf
