"""The text form of a graph. `parse(show(graph))` gives the same graph, bit for bit, at every level.

    symbol n in 1..512                     # a symbol that is not declared has the full range
    graph main(x: f32[n, 4], "in:1": f32[1, 4] = f32[1, 4]{0.5}) primitive {
      require n <= 64 "the reason"
      $0: f32[n, 4] = add(x, "in:1") @"the node's name"
      y: f32[4, n] = transpose($0, perm=[1, 0])
      return y, $0 as sum
    }

- Names are identifiers or JSON strings. `$0` is a value without a name, and `x$1` a second value called x.
- An operator in lower case is a primitive. Others are written by their key: `MatMul`, `onnx::Div`.
- `_` is an unconnected port and `?` an unknown type. `is ARRAY` after a type gives the known content.
- An array lists all its elements, or one for all, or holds its bytes as a base64 string. A hexadecimal element
  gives the bits of a float. `dims[2]{n, 4}` is an array of dimensions.
- Attributes are numbers, dimensions, strings, True, False, None, element types, tensor types, arrays, `[tuples]`,
  `list[...]`, `bytes("hex")`, `scalar(ARRAY)` for a NumPy number, `&n` for a symbol itself, and whole graphs.

For writing by hand, `graph`, its name and the level (primitive) may be left out, and so may the types of results
when `parse` is given an inference. An operand may be an array or another call:

    (x: f32[n, 4]) { return neg(mul(x, f32[1, 1]{2})) }
"""

from gecore.ir.text.parser import parse, parse_attribute
from gecore.ir.text.printer import show, show_array, show_attribute

__all__ = ["parse", "parse_attribute", "show", "show_array", "show_attribute"]
