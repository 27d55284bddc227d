"""Evaluates symbolic expressions as generated code does: term by term, with none of the simplifier's reasoning."""

import numpy as np

from gecore.ir.symbolic import Compound, terms_of

_OPERATIONS = {"//": np.floor_divide, "%": np.mod, "min": np.minimum, "max": np.maximum}


def value_of(dim, values):
    """The expression's value, given a number or an array for each symbol. Checks each atom's claims on the way."""
    result = 0
    for monomial, term in terms_of(dim).items():
        for atom in monomial:
            term = term * _value_of_atom(atom, values)
        result = result + term
    return result


def _value_of_atom(atom, values):
    if isinstance(atom, Compound):
        a, b = value_of(atom.a, values), value_of(atom.b, values)
        assert atom.op in ("min", "max") or np.all(b > 0), f"the divisor of {atom} is not positive"
        value = _OPERATIONS[atom.op](a, b)
    else:
        value = values[atom]
    assert np.all(atom.lo <= value) and np.all(value <= atom.hi), f"{atom} leaves {atom.lo}..{atom.hi}"
    return value
