"""The gears that `set_dim_gears` has put on the inputs of a graph. Dynamo traces it once, with open sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from torch import fx

from ge.torch.inference import GearError
from gecore.frontends.torch.tensors import expression
from gecore.frontends.torch.translation import meta_of


@dataclass(frozen=True)
class Gears:
    sizes: Mapping[tuple[int, int], Sequence[int]]  # by input and axis
    symbols: frozenset[sympy.Expr]  # PyTorch's, for those axes
    go_together: bool

    @staticmethod
    def marked_on(module: fx.GraphModule, examples: Sequence[Any], go_together: bool) -> Gears:
        marks = [getattr(x, "dim_gears", {}) for x in examples]
        sizes = {(place, axis): listed for place, mark in enumerate(marks) for axis, listed in mark.items()}
        if go_together and len(set(map(len, sizes.values()))) > 1:
            raise GearError('with the merge policy "zip", all axes need equally many gears: or choose "product"')
        nodes = module.graph.find_nodes(op="placeholder")
        traced = (expression(nodes[place].meta["example_value"].shape[axis]) for place, axis in sizes)
        return Gears(sizes, frozenset(size for size in traced if size.is_Symbol), go_together)

    def axes_among(self, inputs: Sequence[fx.Node]) -> dict[sympy.Expr, tuple[int, int]]:
        """For each symbol, an input and an axis that has its value."""
        shapes = [getattr(meta_of(node), "shape", ()) if self.symbols else () for node in inputs]
        found = {
            expression(size): (place, axis) for place, shape in enumerate(shapes) for axis, size in enumerate(shape)
        }
        return {size: where for size, where in found.items() if size in self.symbols}

    def checking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, refusing inputs that fit no gear.

        Dynamo runs one graph for all modules of a kind, so a later input may bring the gears of another.
        """
        listed = [list(self.sizes.values())]

        def fits(given: tuple[int, ...], lists: Sequence[Sequence[int]]) -> bool:
            return given in zip(*lists) if self.go_together else all(map(operator.contains, lists, given))

        def checked(*args: Any) -> Any:
            marks = [getattr(args[place], "dim_gears", {}).get(axis, ()) for place, axis in self.sizes]
            if all(marks) and marks not in listed:
                listed.append(marks)
            given = tuple(args[place].shape[axis] for place, axis in self.sizes)
            if not any(fits(given, lists) for lists in listed):
                choices = " and ".join(map(str, listed))
                raise GearError(f"the sizes {list(given)} fit no gear: set_dim_gears has listed {choices}")
            return function(*args)

        return checked if self.sizes else function
