"""The table of GE's operators as programs for GE: built with `ge.es`, and compiled to native code by a `Session`.

The cases of a family share one graph, which saves compilations.
"""

import dataclasses
import itertools

import numpy as np
import pytest

import ge.es.all as operators
from ge.es import GraphBuilder
from ge.ge_global import GeApi
from ge.graph import Format, Tensor
from ge.session import Session
from ge_operators import FAMILIES, arrays
from ge_operators.case import Fixed, Subgraph, judge
from gecore.ir.dtypes import DType
from gecore.ir.ge_enums import data_type_of
from gecore.ops.declaration import OPERATORS


@pytest.fixture
def session():
    GeApi.ge_initialize({"ge.graphRunMode": "0"})
    yield Session()
    GeApi.ge_finalize()


class Program:
    """A graph of many cases, and its feeds. With `symbolic`, the first input of each has open sizes."""

    def __init__(self, symbolic=False):
        self.builder, self.symbolic = GraphBuilder("cases"), symbolic
        self.feeds, self.serials = [], itertools.count()

    def input(self, array, format="ND", is_open=False):
        shape = [-1 if is_open and size != 1 else size for size in array.shape]
        self.feeds.append(Tensor.from_numpy(array))
        return self.builder.create_input(
            len(self.feeds) - 1, data_type=data_type_of(array.dtype), format=Format[f"FORMAT_{format}"], shape=shape
        )

    def add(self, case):
        """The case's outputs, and the names of its variables."""
        declaration, formats, places = OPERATORS[case.op], iter(case.formats), itertools.count()
        variables = [f"variable_{next(self.serials)}" for _ in declaration.updates]

        def connect(operand):
            if isinstance(operand, tuple):
                return list(map(connect, operand))
            if isinstance(operand, Fixed):
                return self.builder.create_const(operand.array)
            if not isinstance(operand, np.ndarray):
                return operand
            if (place := next(places)) < len(variables):
                return self.builder.create_variable(next(self.serials), variables[place], operand)
            return self.input(operand, next(formats, "ND"), is_open=self.symbolic and place == 0)

        inputs = list(map(connect, case.inputs)) or [self.builder]
        attributes = {name: self.attribute(item) for name, item in case.attributes.items()}
        result_shape = attributes.pop("dst_shape", None)  # a program for GE has it on the descriptor
        if (output := declaration.outputs[0]).endswith("*"):
            attributes[f"{output[:-1]}_num"] = len(case.expected)
        result = getattr(operators, case.op)(*inputs, **attributes)
        if dataclasses.is_dataclass(result):
            return list(vars(result).values()), variables
        if result_shape:
            result.set_shape(result_shape)
        return result if isinstance(result, list) else [result], variables

    def attribute(self, item):
        if isinstance(item, list):
            return list(map(self.attribute, item))
        if isinstance(item, Subgraph):
            inner = GraphBuilder(f"subgraph_{next(self.serials)}")
            return inner.build_and_reset(item.body(operators, *inner.create_inputs(item.inputs)))
        if isinstance(item, np.ndarray):
            return Tensor.from_numpy(item)
        return data_type_of(item.numpy) if isinstance(item, DType) else item

    def run(self, session, outputs):
        session.add_graph(0, self.builder.build_and_reset(outputs))
        return [tensor.numpy() for tensor in session.run_graph(0, self.feeds)]


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("family", FAMILIES)
def test_family(session, family, symbolic):
    program, cases = Program(symbolic), FAMILIES[family]
    added = [program.add(case) for case in cases]
    results = iter(program.run(session, [output for outputs, _ in added for output in outputs]))
    for place, (case, (outputs, variables)) in enumerate(zip(cases, added)):
        kept = [tensor.numpy() for tensor in session.get_variables(variables)]
        try:
            case.judge([*itertools.islice(results, len(outputs)), *kept])
        except AssertionError as error:
            error.add_note(f"in case {place} of the family, {case.op} with {case.attributes}")
            raise


@pytest.mark.parametrize(("blocked", "plain"), [("NC1HWC0", "NHWC"), ("FRACTAL_Z", "HWCN"), ("FRACTAL_NZ", "NCHW")])
def test_the_way_back_from_a_blocked_format_finds_its_shape(session, blocked, plain):
    program = Program()
    there = operators.TransData(program.input(arrays.IMAGE), src_format="NCHW", dst_format=blocked)
    (back,) = program.run(session, [operators.TransData(there, src_format=blocked, dst_format=plain)])
    judge(back, arrays.IMAGE.transpose(["NCHW".index(letter) for letter in plain]))
