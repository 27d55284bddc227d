"""Writes what the C and C++ interface takes from the operators' declarations. The build runs it: nothing is kept.

Usage: write_c_interface.py FOLDER, which gets the headers in include/ and the library's parts in source/.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

if __name__ == "__main__":  # the package is not installed yet, or is that of another checkout
    sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from gecore.frontends.built.prototypes import Attribute, Kind, Prototype, callable_prototypes, prototype_of
from gecore.ir.ge_enums import DataType, Format
from gecore.ops.declaration import Port

MODULES = ("all", "math", "nn", "cv", "transformer")  # GE divides the operators among these; here each has them all
_PLUMBING = ("Data", "RefData", "AippData", "AnyData", "Variable")
_NOTE = "Written by tools/write_c_interface.py from the operators' declarations."

# The attributes that GE's prototypes lack. C has no default arguments, so they cannot be parameters.
_OUR_ATTRIBUTES = {
    "filter_format": None,  # wherever it occurs
    "data_format": ("AscendDequant", "GlobalAveragePool", "PRelu", "ResizeBilinearV2", "ResizeNearestNeighborV2"),
    "allowzero": ("Reshape",),
    "dst_shape": ("TransData",),
    **dict.fromkeys(("location", "offset", "length"), ("FileConstant",)),
}
_KEYWORDS = set(
    "and auto bool break case char class const continue default delete do double else enum explicit export extern "  # noqa: SIM905
    "false float for friend goto if inline int long mutable namespace new not operator or private protected public "
    "register restrict return short signed sizeof static struct switch template this throw true try typedef union "
    "unsigned using virtual void volatile while xor".split()
)
_HOLDER = "EsCTensorHolder *"


@dataclass(frozen=True)
class Spelling:
    """One kind of attribute, in each language."""

    ge: str
    c: str
    cpp: str


_SPELLINGS = {
    Kind.INT: Spelling("Int", "int64_t ", "int64_t"),
    Kind.FLOAT: Spelling("Float", "float ", "float"),
    Kind.BOOL: Spelling("Bool", "bool ", "bool"),
    Kind.STRING: Spelling("String", "const char *", "const char *"),
    Kind.TYPE: Spelling("Type", "C_DataType ", "::ge::DataType"),
    Kind.TENSOR: Spelling("Tensor", "EsCTensor *", "std::unique_ptr<::ge::Tensor>"),
}


@dataclass(frozen=True)
class Parameter:
    """One parameter of an operator's functions, and how each hands it on."""

    name: str
    c: str
    argument: str | None  # the EsArgument that the C function makes
    cpp: str
    passed: str  # what the C++ function gives the C one
    default: str | None = None


def is_in_ge(prototype: Prototype, attribute: Attribute) -> bool:
    operators = _OUR_ATTRIBUTES.get(attribute.name, ())
    return operators is not None and prototype.type not in operators


def kind_of(attribute: Attribute) -> Kind:
    return Kind.INT if attribute.kind is Kind.TYPE and attribute.as_number else attribute.kind


def _renamed(name: str, role: str) -> str:
    return f"{role}_{name}" if name in _KEYWORDS else name


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_literal, value))}}}"
    if isinstance(value, DataType):
        return f"::ge::{value.name}"
    if isinstance(value, float):
        return f"{np.float32(value)!s}f".replace("inff", "__builtin_inff()").replace("nanf", '__builtin_nanf("")')
    return "INT64_MIN" if value == -(2**63) else json.dumps(value)


def _one(name: str, c: str, cpp: str, passed: str, default: str | None = None) -> Parameter:
    return Parameter(name, c + name, f"{{&{name}, 1, NULL}}", f"{cpp} {name}", passed, default)


def _many(name: str, c: str, cpp: str, items: str) -> Parameter:
    passed = f"{items}, ::ge::detail::Count({name})"
    return Parameter(name, f"{c}{name}, int64_t {name}_num", f"{{{name}, {name}_num, NULL}}", f"{cpp} {name}", passed)


def _input_parameters(prototype: Prototype) -> Iterator[Parameter]:
    ports, names = prototype.inputs, [_renamed(port.name, "in") for port in prototype.inputs]
    all_optional = all(port.optional for port in ports)
    takes_numbers = all_optional or (len(ports) > 1 and not all(port.repeated for port in ports))
    may_default = not (prototype.subgraphs or any(each.required for each in prototype.attributes))
    may_default &= not any(port.repeated for port in prototype.outputs)
    owner = f"::ge::detail::BuilderOf({', '.join([*names, *['owner_builder'] * all_optional])})"
    for place, (name, port) in enumerate(zip(names, ports)):
        default = "nullptr" if may_default and all(later.optional for later in ports[place:]) else None
        if port.repeated:
            items = f"EsTensorHolder::ToC({name}).data()"
            yield _many(name, f"{_HOLDER}const *", "const std::vector<EsTensorHolder> &", items)
        elif takes_numbers:
            yield _one(name, _HOLDER, "const EsTensorLike &", f"{name}.ToTensorHolder({owner})", default)
        else:
            yield _one(name, _HOLDER, "const EsTensorHolder &", f"{name}.GetCTensorHolder()")
    c = "EsCGraphBuilder *owner_builder"
    if not ports:
        cpp, passed = "const EsGraphBuilder &owner_builder", "owner_builder.GetCGraphBuilder()"
        yield Parameter("owner_builder", c, None, cpp, passed)
    elif all_optional:
        yield Parameter(
            "owner_builder", c, None, "const EsGraphBuilder *owner_builder", owner, "nullptr" if may_default else None
        )


def _structure_parameters(prototype: Prototype) -> Iterator[Parameter]:
    for port in prototype.outputs:
        if port.repeated:
            name = f"{_field(prototype, port)}_num"
            yield _one(name, "int64_t ", "int64_t", name)
    for each in prototype.subgraphs:
        name, owned = _renamed(each.name, "subgraph"), "std::unique_ptr<::ge::Graph>"
        if each.depth:
            yield _many(name, "EsCGraph *const *", f"std::vector<{owned}>", f"::ge::detail::Consumed({name}).data()")
        else:
            yield _one(name, "EsCGraph *", owned, f"::ge::detail::Consumed({name})")


def _attribute_parameter(prototype: Prototype, attribute: Attribute) -> Parameter:
    is_taken = any(port.name == attribute.name for port in prototype.inputs)
    name, kind = f"attr_{attribute.name}" if is_taken else _renamed(attribute.name, "attr"), kind_of(attribute)
    spelling, cpp = _SPELLINGS[kind], "uint8_t" if kind is Kind.BOOL else _SPELLINGS[kind].cpp
    if attribute.depth == 2:
        c = f"const int64_t *const *{name}, int64_t {name}_num, const int64_t *{name}_lengths"
        passed = f"::ge::detail::Rows({name}).data(), ::ge::detail::Count({name}), ::ge::detail::Lengths({name}).data()"
        argument = f"{{{name}, {name}_num, {name}_lengths}}"
        parameter = Parameter(name, c, argument, f"const std::vector<std::vector<int64_t>> &{name}", passed)
    elif attribute.depth and kind is Kind.TENSOR:
        parameter = _many(name, "EsCTensor *const *", f"std::vector<{cpp}>", f"::ge::detail::Consumed({name}).data()")
    elif attribute.depth:
        pointer = f"{spelling.c}const *"
        parameter = _many(name, pointer, f"const std::vector<{cpp}> &", f"reinterpret_cast<{pointer}>({name}.data())")
    else:
        passed = {Kind.TYPE: f"static_cast<C_DataType>({name})", Kind.TENSOR: f"::ge::detail::Consumed({name})"}
        parameter = _one(name, spelling.c, spelling.cpp, passed.get(kind, name))
    if attribute.required:
        return parameter
    return replace(parameter, default="{}" if attribute.default is None else _literal(attribute.default))


def _field(prototype: Prototype, output: Port) -> str:
    is_taken = any(port.name == output.name for port in prototype.inputs)
    return f"ref_{output.name}" if is_taken else _renamed(output.name, "out")


class Functions:
    """An operator's function in C, and the one in C++ that calls it."""

    def __init__(self, prototype: Prototype) -> None:
        self.op = prototype.type
        self.doc = prototype.doc.partition("\n")[0].replace("*/", "* /").replace("/*", "/ *").rstrip("\\")
        self.outputs = {_field(prototype, port): port.repeated for port in prototype.outputs}
        self.has_struct = len(self.outputs) > 1 or any(self.outputs.values())
        ports = [*_input_parameters(prototype), *_structure_parameters(prototype)]
        stated = [each for each in prototype.attributes if is_in_ge(prototype, each)]
        attributes = [_attribute_parameter(prototype, each) for each in stated]
        self.c_parameters = [*ports, *attributes]
        self.cpp_parameters = [*ports, *sorted(attributes, key=lambda each: each.default is not None)]
        result = f"Es{self.op}Output " if self.has_struct else _HOLDER
        self.c_signature = f"{result}Es{self.op}({', '.join(each.c for each in self.c_parameters)})"

    def c_header(self) -> str:
        fields = [
            f"    {_HOLDER}*{name};\n    int64_t {name}_num;\n" if repeated else f"    {_HOLDER}{name};\n"
            for name, repeated in self.outputs.items()
        ]
        struct = f"typedef struct {{\n{''.join(fields)}}} Es{self.op}Output;\n\n" * self.has_struct
        declaration = f"/* {self.doc} */\n" * bool(self.doc) + f"GE_API {self.c_signature};\n"
        body = f'#ifdef __cplusplus\nextern "C" {{\n#endif\n\n{struct}{declaration}\n#ifdef __cplusplus\n}}\n#endif\n'
        return f'#include "ge/esb_funcs.h"\n\n{body}'

    def c_definition(self) -> str:
        arguments = [each.argument for each in self.c_parameters if each.argument]
        builder = "owner_builder" if len(arguments) < len(self.c_parameters) else "NULL"
        call = f'EsCallOperator("{self.op}", {builder}, {"call_arguments" if arguments else "NULL"}, {len(arguments)})'
        lines = [f"const EsArgument call_arguments[] = {{{', '.join(arguments)}}};"] * bool(arguments)
        lines.append(f"{_HOLDER}*call_outputs = {call};")
        if self.has_struct:
            lines += [f"Es{self.op}Output call_result = {{0}};", "if (!call_outputs) return call_result;"]
            # The node has its dynamic outputs after the others.
            lines += [f"call_result.{name} = *call_outputs++;" for name, many in self.outputs.items() if not many]
            for name in (name for name, many in self.outputs.items() if many):
                lines += [
                    f"call_result.{name} = call_outputs;",
                    f"call_outputs += call_result.{name}_num = {name}_num;",
                ]
        lines.append("return call_result;" if self.has_struct else "return call_outputs ? *call_outputs : NULL;")
        return _function(self.c_signature, lines)

    def cpp_header(self) -> str:
        listed = ", ".join(each.cpp + f" = {each.default}" * bool(each.default) for each in self.cpp_parameters)
        # Numbers become nodes, so in the order of the inputs, which the arguments of a call do not have.
        numbers = [each for each in self.c_parameters if ".ToTensorHolder(" in each.passed]
        lines = [f"const EsTensorHolder {each.name}_holder = {each.passed};" for each in numbers]
        passed = [
            f"{each.name}_holder.GetCTensorHolder()" if each in numbers else each.passed for each in self.c_parameters
        ]
        call, struct, result = f"Es{self.op}({', '.join(passed)})", "", "EsTensorHolder"
        types = {
            name: "std::vector<EsTensorHolder>" if many else "EsTensorHolder" for name, many in self.outputs.items()
        }
        values = [
            f"::ge::detail::Holders(call_result.{name}, call_result.{name}_num)" if many else f"call_result.{name}"
            for name, many in self.outputs.items()
        ]
        if not self.has_struct:
            lines.append(f"return {call};")
        elif len(values) == 1:
            (result,) = types.values()
            lines += [f"const Es{self.op}Output call_result = {call};", f"return {values[0]};"]
        else:
            result = f"{self.op}Output"
            struct = f"struct {result} {{\n" + "".join(f"    {t} {name};\n" for name, t in types.items()) + "};\n\n"
            lines += [f"const Es{self.op}Output call_result = {call};", f"return {{{', '.join(values)}}};"]
        function = f"/* {self.doc} */\n" * bool(self.doc) + _function(f"inline {result} {self.op}({listed})", lines)
        includes = f'#include "es_{self.op}_c.h"\n#include "ge/es_arguments.h"\n'
        return (
            f"{includes}\nnamespace ge {{\nnamespace es {{\n{struct}{function}}} // namespace es\n}} // namespace ge\n"
        )


def _function(signature: str, lines: list[str]) -> str:
    return f"{signature} {{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def _port_parts(prototype: Prototype) -> Iterator[tuple[str, str]]:
    """Each is the name of a macro of operator_reg.h, and with a prefix a GePart."""
    for port in prototype.inputs:
        yield "DYNAMIC_INPUT" if port.repeated else "OPTIONAL_INPUT" if port.optional else "INPUT", port.name
    for port in prototype.outputs:
        yield "DYNAMIC_OUTPUT" if port.repeated else "OUTPUT", port.name
    for subgraph in prototype.subgraphs:
        yield "DYNAMIC_GRAPH" if subgraph.depth else "GRAPH", subgraph.name


def _operator_class(prototype: Prototype) -> str:
    lines = [f"{part}({name}{'' if 'GRAPH' in part else ', any'})" for part, name in _port_parts(prototype)]
    for each in prototype.attributes:
        kind = "List" * each.depth + _SPELLINGS[kind_of(each)].ge
        if each.default is None or not is_in_ge(prototype, each):  # stored, ours would count as the user's choice
            lines.append(f"REQUIRED_ATTR({each.name}, {kind})")
        else:
            default = f"::ge::Op{kind}" * bool(each.depth) + _literal(each.default)
            lines.append(f"ATTR({each.name}, {kind}, {default})")
    return "\n    .".join([f"REG_OP({prototype.type})", *lines, "GE_OP_END\n"])


def _table_row(prototype: Prototype) -> str:
    """A Prototype of native/graph/prototypes.h."""
    parts = [f'{{GE_PART_{part}, "{name}"}}' for part, name in _port_parts(prototype)]
    for each in prototype.attributes:
        kind, default = kind_of(each), each.default if each.depth < 2 else None
        items = _literal(default if isinstance(default, tuple) else () if default is None else (default,))
        columns = [
            items if kind in kinds else "{}"
            for kinds in ((Kind.INT, Kind.TYPE, Kind.BOOL), (Kind.FLOAT,), (Kind.STRING,))
        ]
        flags = map(json.dumps, (each.depth > 0, is_in_ge(prototype, each), default is not None))
        held = "GE_INTS" if each.depth == 2 else f"GE_{kind.name}"
        parts.append(f'{{GE_PART_ATTR, "{each.name}", {", ".join([held, *flags, *columns])}}}')
    return f'{{"{prototype.type}", {{{", ".join(parts)}}}}},\n'


def _enumerators(enum: type[DataType | Format], prefix: str = "") -> str:
    return ",\n".join(f"    {prefix}{each.name} = {each.value}" for each in enum)


def _enum_headers() -> dict[str, str]:
    enums = (DataType, Format)
    cpp = "".join(f"enum {enum.__name__} : int32_t {{\n{_enumerators(enum)}\n}};\n" for enum in enums)
    c = "".join(f"typedef enum GE_ENUM_BASE {{\n{_enumerators(enum, 'C_')}\n}} C_{enum.__name__};\n" for enum in enums)
    # In C++, a number that is not listed would be undefined behaviour without a base, and could not be refused.
    base = "#ifdef __cplusplus\n#define GE_ENUM_BASE : int\n#else\n#define GE_ENUM_BASE\n#endif\n"
    return {
        "graph/type_enums.h": f"#include <cstdint>\n\nnamespace ge {{\n{cpp}}} // namespace ge\n",
        "graph/c_types.h": f"{base}\n{c}",
    }


def files() -> dict[str, str]:
    """The text of each file, by its path."""
    functions = list(map(Functions, callable_prototypes()))
    plumbing = [found for op in _PLUMBING if (found := prototype_of(op))]
    prototypes = sorted([*callable_prototypes(), *plumbing], key=lambda each: each.type)
    classes = "\n".join(map(_operator_class, prototypes))
    headers = _enum_headers()
    headers["all_ops.h"] = f'#include "graph/operator_reg.h"\n\nnamespace ge {{\n{classes}}} // namespace ge\n'
    for each in functions:
        headers |= {f"es_{each.op}_c.h": each.c_header(), f"es_{each.op}.h": each.cpp_header()}
    for suffix in ("_c.h", ".h"):
        headers |= {f"es_{module}_ops{suffix}": f'#include "es_all_ops{suffix}"\n' for module in MODULES}
        headers[f"es_all_ops{suffix}"] = "".join(f'#include "es_{each.op}{suffix}"\n' for each in functions)
    definitions = "\n".join(each.c_definition() for each in functions)
    sources = {
        "es_operators.c": f'#include "es_all_ops_c.h"\n\n{definitions}',
        "prototypes.inc": "".join(map(_table_row, prototypes)),
        "format_names.inc": "".join(f'"{each.name.removeprefix("FORMAT_")}",\n' for each in Format),
    }
    return {
        **{f"include/{name}": f"/* {_NOTE} */\n{_guarded(name, text)}" for name, text in headers.items()},
        **{f"source/{name}": f"/* {_NOTE} */\n{text}" for name, text in sources.items()},
    }


def _guarded(name: str, text: str) -> str:
    guard = "GE_" + name.replace("/", "_").replace(".", "_")
    return f"#ifndef {guard}\n#define {guard}\n\n{text}\n#endif\n"


def write(folder: Path) -> None:
    """A file that would not change keeps its time, so that nothing is compiled again for it."""
    for name, text in files().items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
