"""The hash by which a translated graph is cached."""

from gecore.frontends.source import TypedGraph
from gecore.frontends.torch.digest import digest_of
from gecore.ir.text import parse


def test_an_attribute_that_is_a_numpy_number_counts():
    texts = (f"(x: f32[2]) {{ y: f32[2] = Muls(x, value=scalar(f32[]{{{n}}})) return y }}" for n in (2, 3, 3))
    first, second, again = (digest_of(TypedGraph(parse(text))) for text in texts)
    assert first != second == again
