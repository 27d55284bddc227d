"""From a module to a file, in one step."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

import ge
from ge.torch._config import CompilerConfig, settings_of
from ge.torch._files import write_air
from gecore.errors import GeError
from gecore.frontends.torch.decompositions import whole_recurrent_layers
from gecore.frontends.torch.exported import ExportedSource


class _Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def _distinct(examples: Any) -> Any:
    """A tensor that is the example of two arguments would be traced as one, so that the model ignored the other."""
    seen = set[int]()

    def own(x: torch.Tensor) -> torch.Tensor:
        is_repeated = id(x) in seen
        seen.add(id(x))
        return x.detach().clone() if is_repeated else x

    return pytree.tree_map_only(torch.Tensor, own, examples)


def _traced(module: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> ExportedSource:
    module = getattr(module, "_orig_mod", module)  # inside what torch.compile gives
    if not callable(module):
        raise GeError(f"export takes a torch.nn.Module or a function, not a {type(module).__name__}")
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    module = module if isinstance(module, torch.nn.Module) else _Function(module)
    try:
        kwargs = dict(kwargs or {})
        if isinstance(dynamic_shapes, torch.export.ShapesCollection):  # which knows tensors by their identity
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        with torch.no_grad(), whole_recurrent_layers():
            program = torch.export.export(module, *_distinct((args, kwargs)), dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise GeError(f"PyTorch cannot export the module. {type(error).__name__}: {error}") from error
    return ExportedSource(program)


def export(
    module: torch.nn.Module | Callable[..., Any],
    args: Sequence[Any] | torch.Tensor,
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> ge.Model:
    """Compiles a module to an .om file that needs no PyTorch, and gives the model.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`, and `options` those of `ge.compile`.
    """
    if not isinstance(path, str | os.PathLike):
        raise GeError(f"path must say where the .om file goes, and cannot be a {type(path).__name__}")
    if Path(path).suffix == ".air":
        raise GeError("export writes a compiled .om: for an .air, use ge.torch.dynamo_export")
    model = ge.compile(_traced(module, args, kwargs, dynamic_shapes), **options)
    model.save(path)
    return model


def dynamo_export(
    *args: Any,
    model: torch.nn.Module,
    export_path: str | os.PathLike[str] = "export_file",
    export_name: str = "export",
    dynamic: bool = False,
    config: CompilerConfig | None = None,
    **kwargs: Any,
) -> None:
    """Traces `model(*args, **kwargs)` into `<export_path>/<export_name>.air`.

    With `dynamic`, each size stays open that the model allows to. So do those marked by `mark_dynamic` or with gears.
    """
    settings_of(config)
    open_axes = torch.export.ShapesCollection()
    for x in pytree.tree_leaves((args, kwargs)):
        if isinstance(x, torch.Tensor):
            marked = {*getattr(x, "dim_gears", ()), *getattr(x, "_dynamo_dynamic_indices", ())}
            axes = {*range(x.dim())} - {*getattr(x, "_dynamo_static_indices", ())} if dynamic else marked
            open_axes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    typed = _traced(model, args, kwargs, open_axes).typed({}, {}, None)
    if typed.state:
        changed = ", ".join(f"'{name}'" for name in typed.state.values() if not name.startswith(":"))
        raise GeError(f"the model changes {changed}, which only an .om can keep: use eval mode, or ge.torch.export")
    write_air(typed, Path(export_path, f"{export_name}.air"))
