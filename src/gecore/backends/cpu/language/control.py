"""The functions of the vector language: parameters, variables, control flow and calls."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

from gecore.backends.cpu.language.values import Ptr, Val, Writer, register_type
from gecore.backends.cpu.target import Target
from gecore.ir.dtypes import DType

Kind = DType | type[Ptr]
Body = contextlib.AbstractContextManager[None]
Held = TypeVar("Held", Val, Ptr)

# Instruction selection is superlinear in the length of a basic block.
_UNOPTIMISED_BLOCK_LINES = 64
_BRANCH_WEIGHTS = {
    None: "",
    True: ', !prof !{!"branch_weights", i32 1000, i32 1}',
    False: ', !prof !{!"branch_weights", i32 1, i32 1000}',
}


@dataclasses.dataclass(frozen=True)
class Function:
    """A finished function as LLVM IR. It has no name yet, so equal code compares equal."""

    returns: str
    parameters: str
    body: str
    declarations: tuple[str, ...]  # of the intrinsics that it calls
    references: tuple[str, ...]  # the functions of its block that it names
    extensions: tuple[str, ...]  # those of the target that it uses
    optimise: bool


def global_name(name: str) -> str:
    """A function's name as LLVM IR spells it."""
    return '@"' + name.replace("\\", "\\5C").replace('"', "\\22") + '"'


def _llvm_type(kind: Kind | None) -> str:
    if kind is None:
        return "void"
    return register_type(kind) if isinstance(kind, DType) else "ptr"


class Variable(Generic[Held]):
    """A value that changes across iterations and branches. Optimised code keeps it in a register."""

    def __init__(self, slot: str, initial: Held) -> None:
        self._slot = slot
        self._initial: Held = initial
        self.set(initial)

    def get(self) -> Held:
        """The value at this point of the code."""
        like = self._initial
        name = like.writer.define(f"load {like.type}, ptr {self._slot}")
        if isinstance(like, Ptr):
            return Ptr(like.writer, name)
        return Val(like.writer, name, like.dtype, like.lanes)

    def set(self, value: Held) -> None:
        """Replaces the value by another of the same type."""
        if value.type != self._initial.type:
            raise TypeError(f"a variable of type {self._initial.type} cannot hold {value.type}")
        value.writer.write(f"store {value.typed}, ptr {self._slot}")


class FunctionWriter(Writer):
    """Writes one function. A value made inside a `with` block leaves it only through a `Variable`."""

    def __init__(self, target: Target, parameters: Sequence[Kind], returns: Kind | None = None) -> None:
        super().__init__(target)
        self._returns = returns
        self._allocations: list[str] = []
        self._aside: list[str] = []
        self._references: set[str] = set()
        # Each is a Val or a Ptr, as the caller has just declared.
        self.parameters: tuple[Any, ...] = tuple(self._wrap(f"%p{i}", kind) for i, kind in enumerate(parameters))

    def _wrap(self, name: str, kind: Kind) -> Val | Ptr:
        return Val(self, name, kind, 1) if isinstance(kind, DType) else Ptr(self, name)

    def _allocate(self, description: str) -> str:
        # Only allocations in the entry block are part of the frame, or can become registers.
        slot = self._fresh("%s")
        self._allocations.append(f"{slot} = alloca {description}")
        return slot

    @contextlib.contextmanager
    def prologue(self) -> Iterator[None]:
        """What is written inside runs once, at the start of the function. It must not branch."""
        outer = self._lines, self._scopes
        self._lines, self._scopes = self._allocations, [{}]
        yield
        self._lines, self._scopes = outer

    def stack(self, size: int) -> Ptr:
        """`size` uninitialised bytes, aligned to 64, that live until the function returns."""
        return Ptr(self, self._allocate(f"[{size} x i8], align 64"))

    def variable(self, initial: Held) -> Variable[Held]:
        """A new variable, which is set to `initial` at this point of the code."""
        return Variable(self._allocate(initial.type), initial)

    def _jump_if(self, condition: Val, then: str, otherwise: str, likely: bool | None = None) -> None:
        if condition.dtype is not DType.BOOL or condition.lanes != 1:
            raise TypeError(f"a condition must be a bool scalar, not {condition!r}")
        self.write(f"br {condition.typed}, label %{then}, label %{otherwise}{_BRANCH_WEIGHTS[likely]}")

    @contextlib.contextmanager
    def _block(self, label: str, successor: str | None) -> Iterator[None]:
        self.write(f"{label}:")
        self._scopes.append({})
        yield
        self._scopes.pop()
        if successor is not None:
            self.write(f"br label %{successor}")

    @contextlib.contextmanager
    def loop(self, start: Val | int, stop: Val | int, step: Val | int = 1) -> Iterator[Val]:
        """A machine loop over `range(start, stop, step)`, never unrolled. A step known only at run time is positive."""
        start, stop, step = self.index(start), self.index(stop), self.index(step)
        continues = stop.__lt__ if step.constant is not None and step.constant < 0 else stop.__gt__
        body, done = self._fresh("loop"), self._fresh("done")
        counter = self.variable(start)
        self._jump_if(continues(start), body, done)
        with self._block(body, None):
            index = counter.get()
            yield index
            following = self.binary("add nsw", index, step)
            counter.set(following)
            self._jump_if(continues(following), body, done)
        self.write(f"{done}:")

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[Val], None]]:
        """A loop that ends where the function that it yields is called with a true condition."""
        body, done = self._fresh("loop"), self._fresh("done")

        def leave(condition: Val) -> None:
            stay = self._fresh("stay")
            self._jump_if(condition, done, stay)
            self.write(f"{stay}:")

        self.write(f"br label %{body}")
        with self._block(body, body):
            yield leave
        self.write(f"{done}:")

    @contextlib.contextmanager
    def when(self, condition: Val, likely: bool | None = None) -> Iterator[None]:
        """Runs the block if `condition` holds."""
        then, done = self._fresh("then"), self._fresh("done")
        self._jump_if(condition, then, done, likely)
        with self._block(then, done):
            yield
        self.write(f"{done}:")

    @contextlib.contextmanager
    def seldom(self, condition: Val) -> Iterator[None]:
        """As `when`, with the block behind all others. Unoptimised code then runs on without a jump."""
        with self.when(condition, likely=False):
            label = len(self._lines) - 1
            yield
        self._aside += self._lines[label:-1]
        del self._lines[label:-1]

    @contextlib.contextmanager
    def branch(self, condition: Val, likely: bool | None = None) -> Iterator[tuple[Body, Body]]:
        """Yields the blocks for a true and a false `condition`. Enter both, and write nothing between them."""
        then, otherwise, done = self._fresh("then"), self._fresh("else"), self._fresh("done")
        self._jump_if(condition, then, otherwise, likely)
        yield self._block(then, done), self._block(otherwise, done)
        self.write(f"{done}:")

    def either(
        self, condition: Val | bool, then: Callable[[], None], otherwise: Callable[[], None] = lambda: None
    ) -> None:
        """Has one function write the code for a true `condition` and the other for a false one, if that can be."""
        if isinstance(condition, bool):
            (then if condition else otherwise)()
            return
        with self.branch(condition) as blocks:
            for block, write in zip(blocks, (then, otherwise)):
                with block:
                    write()

    def switch(
        self, value: Val, cases: Mapping[int, Callable[[], None]], otherwise: Callable[[], None] | None = None
    ) -> None:
        """Has each function write the code for its case. Without `otherwise`, one of them must hold."""
        if not cases:
            return otherwise() if otherwise else None
        (case, write), *others = cases.items()
        only = not others and otherwise is None
        return self.either(only or value.eq(case), write, lambda: self.switch(value, dict(others), otherwise))

    def ret(self, value: Val | Ptr | float | None = None) -> None:
        """Returns from the function."""
        if value is None:
            self.write("ret void")
        elif isinstance(value, Val | Ptr):
            self.write(f"ret {value.typed}")
        elif isinstance(self._returns, DType):
            self.write(f"ret {self.const(value, self._returns).typed}")
        else:
            raise TypeError("this function does not return a number")
        self.write(f"{self._fresh('dead')}:")

    def function_address(self, name: str) -> Ptr:
        """The address of a function that is built into the same block."""
        self._references.add(name)
        return Ptr(self, global_name(name))

    @overload
    def call(self, callee: Ptr | str, arguments: Sequence[Val | Ptr | int], returns: None = None) -> None: ...
    @overload
    def call(self, callee: Ptr | str, arguments: Sequence[Val | Ptr | int], returns: DType) -> Val: ...
    @overload
    def call(self, callee: Ptr | str, arguments: Sequence[Val | Ptr | int], returns: type[Ptr]) -> Ptr: ...
    def call(
        self, callee: Ptr | str, arguments: Sequence[Val | Ptr | int], returns: Kind | None = None
    ) -> Val | Ptr | None:
        """Calls an address, or a function of the same block, by the C convention. A Python integer is an i64."""
        address = self.function_address(callee) if isinstance(callee, str) else callee
        operands = ", ".join((x if isinstance(x, Val | Ptr) else self.index(x)).typed for x in arguments)
        instruction = f"call {_llvm_type(returns)} {address.name}({operands})"
        if returns is None:
            self.write(instruction)
            return None
        return self._wrap(self.define(instruction), returns)

    def finish(self, optimise: bool = True) -> Function:
        """The function, which returns zero if it runs off its end.

        Without `optimise` the code is slower, but compiles in time linear in its length.
        """
        returns = _llvm_type(self._returns)
        lines = self._lines if optimise else _in_short_blocks(self._lines)
        ending = "ret void" if self._returns is None else f"ret {returns} zeroinitializer"
        return Function(
            returns=returns,
            parameters=", ".join(parameter.typed for parameter in self.parameters),
            body="\n".join(["entry:", *self._allocations, *lines, ending, *self._aside]),
            declarations=tuple(sorted(self._declarations)),
            references=tuple(sorted(self._references)),
            extensions=tuple(sorted(self._extensions)),
            optimise=optimise,
        )


def _in_short_blocks(lines: Sequence[str]) -> Iterator[str]:
    length = 0
    for number, line in enumerate(lines):
        length = 0 if line.endswith(":") else length + 1
        if length > _UNOPTIMISED_BLOCK_LINES:
            yield f"br label %part{number}\npart{number}:"
            length = 0
        yield line
