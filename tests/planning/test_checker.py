"""The plan checker objects to each kind of damage to a valid plan."""

from dataclasses import replace

import pytest

from compiling import graph_of, planned, traced, weights
from gecore.ops import primitives as p
from gecore.planning.checker import UnsafePlan, check_plan
from gecore.planning.plan import Bind, Fork, Launch, Reserve, all_steps


def layers(x, *seeds):
    for seed in seeds:
        x = p.tanh(p.matmul(x, weights(64, 64, seed=seed)))
    return x


def crossing(x):
    """Two chains, each of which needs a value from the middle of the other."""
    a, b = layers(x, 1), layers(x, 2, 3, 4)
    return layers(layers(a, 5, 6, 7, 8, 9) + b, 10, 11), layers(layers(b, 12) + a, 13, 14, 15, 16)


def forked():
    plan = planned(traced(crossing, x=(24, 64)), streams=2)
    [place] = [place for place, step in enumerate(plan.steps) if isinstance(step, Fork)]
    return plan, place


def with_after(plan, place, number, after):
    segments = list(plan.steps[place].segments)
    segments[number] = replace(segments[number], after=after)
    return replace(plan, steps=[*plan.steps[:place], Fork(tuple(segments)), *plan.steps[place + 1 :]])


def test_every_event_is_needed():
    plan, place = forked()
    segments = plan.steps[place].segments
    events = [(n, other) for n, s in enumerate(segments) for other in s.after if segments[other].stream != s.stream]
    assert len(events) >= 2
    for number, removed in events:
        with pytest.raises(UnsafePlan, match="race"):
            check_plan(with_after(plan, place, number, tuple(set(segments[number].after) - {removed})))


def test_waiting_for_a_later_segment_may_deadlock():
    with pytest.raises(UnsafePlan, match="deadlock"):
        check_plan(with_after(*forked(), 0, (1,)))


@pytest.mark.parametrize("streams", [1, 2])
def test_live_buffers_must_not_overlap(streams):
    plan = planned(traced(crossing, x=(24, 64)), streams=streams)
    [region] = [step for step in plan.steps if isinstance(step, Reserve)]
    stacked = [buffer for buffer in region.buffers if buffer.below]
    assert stacked
    for buffer in stacked:
        below, buffer.below = buffer.below, []
        with pytest.raises(UnsafePlan, match="overlap"):
            check_plan(plan)
        buffer.below = below
    check_plan(plan)


def test_product_cannot_overwrite_its_left_side():
    plan = planned(traced(lambda x: layers(x, 1, 2, 3), x=(24, 64)))
    first, second, _ = (step.written[0] for step in all_steps(plan.steps) if isinstance(step, Launch))
    second.takes_over = first
    with pytest.raises(UnsafePlan, match="overwrites an operand"):
        check_plan(plan)


@pytest.mark.parametrize(("dropped", "message"), [(Bind, "before it is known"), (Reserve, "no memory")])
def test_sizes_and_memory_come_before_their_use(dropped, message):
    text = """symbol k in 0..9
    (n: i64[1]) {
        bind(n, binds=[&k])
        return scan(scan(iota(size=k), reducer="add", axis=0), reducer="add", axis=0)
    }"""
    plan = planned(graph_of(text))
    with pytest.raises(UnsafePlan, match=message):
        check_plan(replace(plan, steps=[step for step in plan.steps if not isinstance(step, dropped)]))
