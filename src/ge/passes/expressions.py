"""The short form of a pattern pass: patterns and replacements as expressions of `inputs`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

from ge._arguments import integer
from ge.graph import Graph
from ge.passes.patterns import Pattern

if TYPE_CHECKING:
    from ge.es import TensorHolder

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__ge_pattern__"
_MOST_INPUTS = 10_000


def pattern(method: F) -> F:
    """Marks a method `(self, inputs)` that gives the output, or the outputs, of one pattern."""
    if not callable(method):
        raise TypeError(f"@pattern marks a method, not a {type(method).__name__}")
    setattr(method, _MARK, True)
    return method


class PatternInputs:
    """The inputs of a pattern or a replacement. Asking for one makes it, and all before it."""

    def __init__(self, name: str) -> None:
        from ge.es import GraphBuilder  # only now, since it declares every operator's function

        self._builder = GraphBuilder(name)
        self._made: list[TensorHolder] = []

    @overload
    def __getitem__(self, index: int) -> TensorHolder: ...
    @overload
    def __getitem__(self, index: slice) -> list[TensorHolder]: ...
    def __getitem__(self, index: int | slice) -> TensorHolder | list[TensorHolder]:
        if not isinstance(index, slice):
            place = integer(index, "the index of an input")
            return self[place : place + 1][0]
        if index.stop is None:
            raise ValueError("a slice of the inputs needs a stop, since there are as many as are asked for")
        start, stop = (integer(end, "each end of a slice") for end in (index.start or 0, index.stop))
        if index.step not in (None, 1) or not 0 <= start <= stop <= _MOST_INPUTS:
            raise ValueError(f"inputs go from 0 up to {_MOST_INPUTS} in steps of 1, unlike {index}")
        self._made += [self._builder.create_input(place) for place in range(len(self._made), stop)]
        return self._made[start:stop]

    def __iter__(self) -> NoReturn:
        raise TypeError("the inputs have no end: say how many, as in `a, b = inputs[:2]`")

    def created(self) -> list[TensorHolder]:
        return list(self._made)


def adopt_expressions(cls: Any) -> None:
    """Turn the expressions in a class's body into the hooks that the engine calls."""
    body = vars(cls)
    if methods := {name: each for name, each in body.items() if getattr(each, _MARK, None) is True}:
        if "patterns" in body:
            raise TypeError(f"{cls.__name__} has both patterns and methods marked with @pattern: keep one form")
        for name, method in methods.items():
            if len(_positional_names(method) or ()) != 2:
                raise TypeError(f"the pattern {cls.__name__}.{name} must take (self, inputs)")
        cls.patterns = lambda self: [_pattern_of(self, name, method) for name, method in methods.items()]
    replacement = body.get("replacement")
    if inspect.isfunction(replacement) and list(inspect.signature(replacement).parameters)[1:2] == ["inputs"]:
        names = _positional_names(replacement)
        if names is None or names[2:] not in ([], ["match_result"]):
            raise TypeError(f"{cls.__name__}.replacement must take (self, inputs) or (self, inputs, match_result)")
        cls.replacement = _as_graph_hook(replacement, takes_match=len(names) == 3)


def _positional_names(function: Callable[..., Any]) -> list[str] | None:
    """None if it has other parameters too."""
    parameters = inspect.signature(function).parameters
    are_positional = all(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters.values())
    return list(parameters) if are_positional else None


def _pattern_of(owner: object, name: str, method: Callable[..., Any]) -> Pattern:
    inputs = PatternInputs(f"{type(owner).__name__}_{name}_pattern")
    result = method(owner, inputs)
    if isinstance(result, Pattern | Graph):
        return result if isinstance(result, Pattern) else Pattern(result)
    outputs = _outputs_of(result, f"the pattern {name}")
    made = Pattern(outputs[0].get_owner_builder().build_and_reset(outputs))
    for holder in (*inputs.created(), *outputs):
        made.capture_tensor(holder, holder._port)
    return made


def _as_graph_hook(expression: Callable[..., Any], takes_match: bool) -> Callable[..., Any]:
    @functools.wraps(expression)
    def replacement(self: object, match_result: object = None, *more: object) -> Any:
        if isinstance(match_result, PatternInputs):  # from a subclass's own expression
            return expression(self, match_result, *more)
        inputs = PatternInputs(f"{type(self).__name__}_replacement")
        result = expression(self, inputs, *[match_result] * takes_match)
        if isinstance(result, Graph):
            return result
        outputs = _outputs_of(result, "replacement")
        return outputs[0].get_owner_builder().build_and_reset(outputs)

    return replacement


def _outputs_of(result: object, role: str) -> list[TensorHolder]:
    from ge.es import TensorHolder

    outputs: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    if not outputs or not all(isinstance(each, TensorHolder) for each in outputs):
        raise TypeError(f"{role} must return a TensorHolder, a list of them or a Graph, not {result!r}")
    return outputs
