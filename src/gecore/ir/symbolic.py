"""Integer expressions over named symbols: tensor dimensions, and the indices of kernels.

An expression is a polynomial over *atoms* (symbols, quotients, remainders, minima, maxima) in one canonical
form, so `==` means "the same for all values". A `Dim` without symbols is always a plain `int`. A symbolic
divisor is taken to be positive. Questions of order go through `at_most` and `below`, which answer "proved"
or "not proved"; `<` is left undefined so that an open question cannot pass for an answer.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

from gecore import limits
from gecore.errors import GeError

# The largest value of a dimension that is left open. A finite limit lets `min(n, INT_MAX)`, which exporters
# write for "to the end", simplify to `n`.
DIM_LIMIT = 2**31 - 1

_MOST_TERMS = 1 << 13
_TOO_LONG = "the formula for an open size grows beyond the limit: fix more sizes with `input_shape`"


class Atom:
    """A factor that polynomial arithmetic cannot take apart. Atoms with the same key are the same."""

    __slots__ = ("hi", "key", "lo", "symbols")
    key: str
    lo: int
    hi: int
    symbols: frozenset[Symbol]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return str(self)

    @property
    def dim(self) -> Expr:
        """This atom as an expression."""
        return Expr({(self,): 1})


class Symbol(Atom):
    """An unknown in `lo..hi`, both included. A loop's index also knows the `extent` that it stays below."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, lo: int = 0, hi: int = DIM_LIMIT, extent: Dim | None = None) -> None:
        self.name, self.lo, self.hi, self.extent = name, lo, hi, extent
        self.key = f"{name!r}:{lo}:{hi}" if extent is None else f"{name!r}<{_key(extent)}>"
        self.symbols = frozenset([self])

    @staticmethod
    def index(name: str, extent: Dim) -> Symbol:
        """The index of a loop over `range(extent)`."""
        return Symbol(name, 0, max(bounds(extent)[1] - 1, 0), extent)

    def __str__(self) -> str:
        return self.name if self.name.isidentifier() else json.dumps(self.name)


class Compound(Atom):
    """`a // b`, `a % b`, `min(a, b)` or `max(a, b)`, where no simpler form is known."""

    __slots__ = ("a", "b", "depth", "op")

    def __init__(self, op: str, a: Dim, b: Dim) -> None:
        self.op, self.a, self.b = op, a, b
        self.key = f"~{op}({_key(a)},{_key(b)})"
        inner = (atom for x in (a, b) for monomial in terms_of(x) for atom in monomial if isinstance(atom, Compound))
        self.depth: int = 1 + max((atom.depth for atom in inner), default=0)
        if self.depth > limits.MAX_FORMULA_DEPTH or len(self.key) > limits.MAX_FORMULA_LENGTH:
            raise GeError(_TOO_LONG)
        self.symbols = symbols_of(a) | symbols_of(b)
        (a_lo, a_hi), (b_lo, b_hi) = bounds(a), bounds(b)
        if op == "//":
            corners = [x // max(y, 1) for x in (a_lo, a_hi) for y in (b_lo, b_hi)]
            self.lo, self.hi = min(corners), max(corners)
        elif op == "%":
            self.lo, self.hi = 0, max(min(b_hi - 1, a_hi) if a_lo >= 0 else b_hi - 1, 0)
        else:
            pick = min if op == "min" else max
            self.lo, self.hi = pick(a_lo, b_lo), pick(a_hi, b_hi)

    def __str__(self) -> str:
        return _show_atom(self, str)


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


class Expr:
    """A polynomial with at least one atom. Make one with `Symbol(...).dim` and arithmetic."""

    __slots__ = ("_bounds", "_key", "_symbols", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._key: str | None = None
        self._bounds: tuple[int, int] | None = None
        self._symbols: frozenset[Symbol] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(_key(self))

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is not known at compile time")

    def __add__(self, other: Dim) -> Dim:
        return total((self, other))

    __radd__ = __add__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Expr) and len(self.terms) * len(other.terms) > _MOST_TERMS:
            raise GeError(_TOO_LONG)
        product: Terms = {}
        for right, right_factor in terms_of(other).items():
            for left, left_factor in self.terms.items():
                monomial = tuple(sorted(left + right, key=_atom_key)) if left and right else left or right
                product[monomial] = product.get(monomial, 0) + left_factor * right_factor
        return from_terms(product)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divmod(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return _divmod(other, self)[1]

    def __repr__(self) -> str:
        return show_dim(self)


Dim = int | Expr


def _atom_key(atom: Atom) -> str:
    return atom.key


def _is_division(atom: Atom) -> bool:
    return isinstance(atom, Compound) and atom.op in ("//", "%")


def show_dim(x: Dim, show_symbol: Callable[[Symbol], str] = str) -> str:
    """`x` in Python's syntax."""
    text = ""
    for monomial, factor in sorted(ordered_terms(x), key=lambda term: term[1] < 0):
        alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and bool(text)))
        parts = [_show_atom(atom, show_symbol) for atom in monomial]
        parts = [f"({part})" if _is_division(atom) and not alone else part for atom, part in zip(monomial, parts)]
        if abs(factor) != 1 or not parts:
            parts.insert(0, str(abs(factor)))
        text += (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += "*".join(parts)
    return text or "0"


def _show_atom(atom: Atom, show_symbol: Callable[[Symbol], str]) -> str:
    if isinstance(atom, Symbol):
        return show_symbol(atom)
    assert isinstance(atom, Compound)
    a, b = show_dim(atom.a, show_symbol), show_dim(atom.b, show_symbol)
    if not _is_division(atom):
        return f"{atom.op}({a}, {b})"
    a, b = (text if isinstance(x, int) or as_symbol(x) else f"({text})" for x, text in ((atom.a, a), (atom.b, b)))
    return f"{a} {atom.op} {b}"


def _key(x: Dim) -> str:
    if not isinstance(x, Expr):
        return str(x)
    if x._key is None:
        x._key = "+".join("*".join([str(factor), *map(_atom_key, atoms)]) for atoms, factor in ordered_terms(x))
    return x._key


def terms_of(x: Dim) -> Terms:
    """Each product of atoms with its factor; the constant's product is empty. Do not change the result."""
    return x.terms if isinstance(x, Expr) else {(): int(x)} if x else {}


def ordered_terms(x: Dim) -> list[tuple[Monomial, int]]:
    """The terms in graded lexicographic order, highest first."""
    return sorted(terms_of(x).items(), key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))


def from_terms(terms: Terms) -> Dim:
    """The sum of these terms."""
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(terms) if any(terms) else terms.get((), 0)


def total(items: Iterable[Dim]) -> Dim:
    """The sum."""
    terms: Terms = {}
    for item in items:
        for monomial, factor in terms_of(item).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


def product(items: Iterable[Dim]) -> Dim:
    """The product."""
    result: Dim = 1
    for item in items:
        result = result * item
    return result


def as_atom(x: Dim) -> Atom | None:
    """The atom that `x` is, if it is just one."""
    if isinstance(x, Expr) and len(x.terms) == 1:
        ((monomial, factor),) = x.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def as_symbol(x: Dim) -> Symbol | None:
    """The symbol that `x` is, if it is just one."""
    atom = as_atom(x)
    return atom if isinstance(atom, Symbol) else None


def symbols_of(x: Dim) -> frozenset[Symbol]:
    """The symbols that the value of `x` depends on."""
    if not isinstance(x, Expr):
        return frozenset()
    if x._symbols is None:
        x._symbols = frozenset().union(*(atom.symbols for monomial in x.terms for atom in monomial))
    return x._symbols


def compounds_of(x: Dim) -> Iterator[Compound]:
    """Every quotient, remainder, minimum and maximum in `x`, inner ones first."""
    for monomial in terms_of(x):
        for atom in monomial:
            if isinstance(atom, Compound):
                yield from compounds_of(atom.a)
                yield from compounds_of(atom.b)
                yield atom


def bounds(x: Dim) -> tuple[int, int]:
    """Two integers between which `x` always lies, both included."""
    if not isinstance(x, Expr):
        return x, x
    if x._bounds is None:
        lo = hi = 0
        for monomial, factor in x.terms.items():
            term_lo = term_hi = factor
            for atom in monomial:
                corners = [a * b for a in (term_lo, term_hi) for b in (atom.lo, atom.hi)]
                term_lo, term_hi = min(corners), max(corners)
            lo, hi = lo + term_lo, hi + term_hi
        x._bounds = lo, hi
    return x._bounds


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is proved."""
    difference = b - a
    # The search tries each term at each level, so it goes less deep into a long sum.
    return _is_non_negative(difference, 4 if len(terms_of(difference)) <= 8 else 1)


def below(a: Dim, b: Dim) -> bool:
    """Whether `a < b` is proved."""
    return at_most(a + 1, b)


def differ(a: Dim, b: Dim) -> bool:
    """Whether `a != b` is proved."""
    return below(a, b) or below(b, a)


@lru_cache(maxsize=1 << 14)
def _is_non_negative(x: Dim, depth: int) -> bool:
    lo, hi = bounds(x)
    if lo >= 0 or hi < 0 or depth == 0:
        return lo >= 0
    least = -_greatest(-x)
    if least != x and _is_non_negative(least, depth - 1):
        return True
    for monomial, factor in ordered_terms(x):
        if len(monomial) != 1 or not isinstance(atom := monomial[0], Compound):
            continue
        rest = x - factor * atom.dim
        if atom.op in ("min", "max"):
            needed = all if (atom.op == "min") == (factor > 0) else any
            if needed(_is_non_negative(rest + factor * side, depth - 1) for side in (atom.a, atom.b)):
                return True
        elif atom.op == "//" and isinstance(atom.b, int):
            # b * (a // b) lies in a - b + 1 .. a, and b * x is a multiple of b, so above -b means at least 0.
            worst = atom.a - atom.b + 1 if factor > 0 else atom.a
            if _is_non_negative(rest * atom.b + factor * worst + atom.b - 1, depth - 1):
                return True
    return False


def _greatest(x: Dim) -> Dim:
    """An upper bound of `x`, in which loop indices and remainders stand at their ends where that is safe."""
    parts: list[Dim] = []
    for monomial, factor in terms_of(x).items():
        if any(atom.lo < 0 for atom in monomial):
            parts.append(Expr({monomial: factor}))
        else:
            parts.append(factor * product(_end(atom, upper=factor > 0) for atom in monomial))
    return total(parts)


def _end(atom: Atom, upper: bool) -> Dim:
    if isinstance(atom, Symbol) and atom.extent is not None:
        return atom.extent - 1 if upper else 0
    if isinstance(atom, Compound) and atom.op == "%":
        return atom.b - 1 if upper else 0
    if isinstance(atom, Compound) and atom.op == "//" and any(s.extent is not None for s in atom.symbols):
        return _greatest(atom.a) // atom.b if upper else 0
    return atom.dim


def _divide_terms(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Polynomial long division: `a == quotient * b + rest`."""
    lead, lead_factor = ordered_terms(b)[0]
    quotient: Dim = 0
    while True:
        for monomial, factor in ordered_terms(a):
            left = list(monomial)
            if factor % lead_factor == 0 and all(monomial.count(atom) >= lead.count(atom) for atom in lead):
                for atom in lead:
                    left.remove(atom)
                step = from_terms({tuple(left): factor // lead_factor})
                quotient, a = quotient + step, a - step * b
                break
        else:
            return quotient, a


@lru_cache(maxsize=1 << 14)
def _divmod(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    if isinstance(b, int):
        if isinstance(a, int) or b == 0:
            return divmod(a if isinstance(a, int) else 0, b)
        if b < 0:
            quotient, rest = _divmod(-a, -b)
            return quotient, -rest
    whole, rest = _divide_terms(a, b)
    if isinstance(b, int):
        carry = terms_of(rest).get((), 0) // b
        whole, rest = whole + carry, rest - carry * b
    if rest == 0 or (at_most(0, rest) and below(rest, b)):
        return whole, rest
    if below(rest, 0) and (rest == -1 or at_most(-b, rest)):
        return whole - 1, rest + b
    if len(terms_of(b)) > 1:
        whole, rest = 0, a
    for unit in _common_factors(rest, b):
        high, low = _divide_terms(rest, unit)
        if low == 0 or (at_most(0, low) and below(low, unit)):
            quotient, remainder = _divmod(high, _divide_terms(b, unit)[0])
            return whole + quotient, remainder * unit + low
    quotient, remainder = Compound("//", rest, b).dim, Compound("%", rest, b).dim
    constant = terms_of(rest).get((), 0)
    if isinstance(inner := as_atom(rest - constant), Compound):
        if inner.op == "//":
            quotient = _divmod(inner.a + constant * inner.b, inner.b * b)[0]
        elif inner.op == "%" and _divide_terms(inner.b, b)[1] == 0:
            remainder = _divmod(inner.a + constant, b)[1]
    return whole + quotient, remainder


def _common_factors(a: Dim, b: Dim) -> Iterator[Dim]:
    """Proper factors of the one-term divisor `b` that some term of `a` shares."""
    if len(terms_of(b)) != 1:
        return
    ((atoms, size),) = terms_of(b).items()
    if size < 0 or any(atom.lo < 0 for atom in atoms):
        return
    for monomial, factor in ordered_terms(a):
        unit = from_terms({tuple(dict.fromkeys(x for x in atoms if x in monomial)): math.gcd(factor, size)})
        if monomial and unit not in (1, b):
            yield unit


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of the two."""
    return a if at_most(a, b) else b if at_most(b, a) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of the two."""
    return b if at_most(a, b) else a if at_most(b, a) else _extreme("max", a, b)


def _extreme(op: str, a: Dim, b: Dim) -> Dim:
    """A chain of slices gives `max(max(n - 1, 0) - 1, 0)` and so on, which stays flat as `max(n - 2, 0)`."""
    bound, x = (a, b) if isinstance(a, int) else (b, a)
    offset = terms_of(x).get((), 0)
    if isinstance(bound, int) and isinstance(inner := as_atom(x - offset), Compound) and inner.op == op:
        number, rest = (inner.a, inner.b) if isinstance(inner.a, int) else (inner.b, inner.a)
        if isinstance(number, int):
            return _REBUILD[op](rest + offset, (min if op == "min" else max)(number + offset, bound))
    return Compound(op, *sorted((a, b), key=_key)).dim


def stretched(a: Dim, b: Dim) -> Dim:
    """What two sizes broadcast to, if either may be 1. Then the other one counts, even if it is 0.

    It is written in all the sizes that were ever broadcast into these two, so it grows only with their number.
    """
    return _stretched(tuple(sorted({*_stretched_parts(a), *_stretched_parts(b)}, key=_key)))


@lru_cache(maxsize=1 << 10)
def _stretched(sizes: tuple[Dim, ...]) -> Dim:
    def of_all(op: str, items: tuple[Dim, ...]) -> Dim:
        if len(items) <= 2:
            return _REBUILD[op](items[0], items[-1])
        half = len(items) // 2
        return Compound(op, of_all(op, items[:half]), of_all(op, items[half:])).dim

    return of_all("max", sizes) * minimum(of_all("min", sizes), 1)


def _stretched_parts(x: Dim) -> tuple[Dim, ...]:
    """The sizes that `x` is the broadcast of, or else itself."""

    def leaves(item: Dim) -> list[Dim]:
        atom = as_atom(item)
        return [*leaves(atom.a), *leaves(atom.b)] if isinstance(atom, Compound) and atom.op == "max" else [item]

    for atom in next(iter(terms_of(x))) if len(terms_of(x)) == 1 else ():
        if len(parts := tuple(sorted(leaves(atom.dim), key=_key))) > 1 and _stretched(parts) == x:
            return parts
    return (x,)


_REBUILD: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": lambda a, b: 0 if b == 0 else _divmod(a, b)[0],
    "%": lambda a, b: 0 if b == 0 else _divmod(a, b)[1],
    "min": minimum,
    "max": maximum,
}


def substitute(x: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """`x` with these symbols replaced, simplified afresh."""
    if not isinstance(x, Expr) or symbols_of(x).isdisjoint(values):
        return x

    def replace(atom: Atom) -> Dim:
        if atom.symbols.isdisjoint(values):
            return atom.dim
        if isinstance(atom, Compound):
            return _REBUILD[atom.op](substitute(atom.a, values), substitute(atom.b, values))
        assert isinstance(atom, Symbol)
        return values[atom]

    return total(factor * product(map(replace, monomial)) for monomial, factor in x.terms.items())


def evaluate(x: Dim, values: Mapping[Symbol, int]) -> int:
    """The value of `x`, all of whose symbols are given."""
    result = substitute(x, values)
    if isinstance(result, Expr):
        raise KeyError(f"no value for the symbols of {result}")
    return result


def recombine(x: Dim) -> Dim:
    """Undo a split of an index into digits: `(i // n) * n + i % n` becomes `i`."""
    while True:
        atoms = {atom for monomial in terms_of(x) for atom in monomial if isinstance(atom, Compound)}
        for atom in sorted((atom for atom in atoms if atom.op == "%"), key=_atom_key):
            opened = atom.a - atom.b * (atom.a // atom.b)
            candidate = total(
                factor * product(opened if other == atom else other.dim for other in monomial)
                for monomial, factor in terms_of(x).items()
            )
            if len(set(compounds_of(candidate))) < len(set(compounds_of(x))):
                x = candidate
                break
        else:
            return x


def stride_of(x: Dim, symbol: Symbol) -> Dim | None:
    """How much `x` grows with each step of `symbol`; None where that is not the same for all steps."""
    terms: Terms = {}
    for monomial, factor in terms_of(x).items():
        holders = [atom for atom in monomial if symbol in atom.symbols]
        if holders == [symbol]:
            terms[tuple(atom for atom in monomial if atom != symbol)] = factor
        elif holders:
            return None
    return from_terms(terms)
