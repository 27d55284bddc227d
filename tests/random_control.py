"""The steps that add branches and loops to random graphs. Inside them, any other step may read the outer tensors."""

from gecore.ir.dtypes import DType
from gecore.ir.symbolic import minimum
from gecore.ops import primitives as p
from gecore.ops.arrays import broadcast_to, cast, flattened, reduce, slice_axis
from gecore.ops.known import dims_of
from gecore.ops.subgraphs import branch, repeat
from random_steps import STEPS, is_number

MAX_DEPTH = 2


def _small_number(m, lo, hi):
    """An int64 scalar: mostly an input, and otherwise one that only the passes find to be constant."""
    if m.chance(0.15):
        return p.scalar(m.random.randint(lo, hi), DType.I64) + p.scalar(0, DType.I64)
    return m.input((), DType.I64, lambda shape, sizes: m.numbers.integers(lo, hi + 1))


def _unrelated(m):
    return m.random.choices(list(STEPS), list(STEPS.values()))[0](m)


def _combined(m, x, y):
    return m.random.choice([p.add, p.add, p.maximum, p.minimum, p.mul])(x, y)


def _changed(m, x, depth):
    """A tensor of x's rank and element type. x may be a loop's state, whose sizes no feed knows beforehand."""
    kinds = ["same", "number", "number", "total", "unrelated"]
    kinds += ["grow", "grow", "shrink", "by data"] * bool(x.rank) + ["branch", "loop"] * (depth < MAX_DEPTH)
    axis = m.random.randrange(max(x.rank, 1))
    match m.random.choice(kinds):
        case "number":
            return _combined(m, x, m.partner((), x.dtype))
        case "total":
            return _combined(m, x, reduce(x, "add", range(x.rank)[axis:]))
        case "unrelated":
            y = cast(_unrelated(m), x.dtype)
            if m.chance(0.3) and x.rank:
                return broadcast_to(flattened(y), (*[1] * (x.rank - 1), y.type.size))
            return _combined(m, x, p.reshape(reduce(y, "add", range(y.rank)), shape=()))
        case "grow":
            return p.concat([x, reduce(x, "add", [axis])][:: m.random.choice([1, -1])], axis=axis)
        case "shrink":
            return slice_axis(x, axis, 0, (x.shape[axis] + 1) // 2, 2)
        case "by data":
            (size,) = dims_of(_small_number(m, 0, 3), "the size")
            return slice_axis(x, axis, 0, minimum(size, x.shape[axis]))
        case "branch":
            return _branch(m, [x], depth + 1)[0]
        case "loop":
            return _loop(m, [x], depth + 1)[0]
    return x


def _branch(m, values, depth):
    count = m.random.choice([1, 2, 2, 2, 3])
    return branch(_small_number(m, -1, count), [lambda: [_changed(m, x, depth) for x in values]] * count)


def _loop(m, values, depth):
    """Each trace of the body draws anew; the last one counts."""
    turns, stacks = _small_number(m, 0, 3), m.random.choice([0, 1, 1, 2])

    def item(i, state):
        x = m.random.choice([i, *state])
        return _unrelated(m) if m.chance(0.3) else x if m.chance(0.4) else reduce(x, "add", range(x.rank))

    def turn(i, *state):
        following = [_changed(m, x, depth) for x in state]
        if len(state) == 2 and (state[0].dtype, state[0].rank) == (state[1].dtype, state[1].rank) and m.chance(0.5):
            following.reverse()
        return [i + 1 < turns, i + 1, *following, *(item(i, state) for _ in range(stacks))]

    return repeat(turns > 0, [p.scalar(0, DType.I64), *values], turn)[1:]


def _some_tensors(m):
    return [m.tensor(where=is_number) for _ in range(m.random.choice([1, 1, 2]))]


def cond(m):
    return _branch(m, _some_tensors(m), 1)


def loop(m):
    return _loop(m, _some_tensors(m), 1)


CONTROL_STEPS = {cond: 25, loop: 45}  # with their weights
