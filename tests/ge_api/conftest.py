import pytest

import ge._ge_options
from ge.ge_global import GeApi
from ge.session import Session


@pytest.fixture
def session():
    GeApi.ge_initialize({"ge.graphRunMode": "0"})
    yield Session()
    GeApi.ge_finalize()


@pytest.fixture
def run(session):
    """Runs a graph in the test's session, which it joins the first time, and gives arrays."""
    ids = {}

    def run(graph, *inputs):
        session.add_graph(ids.setdefault(graph, len(ids)), graph)
        return [tensor.numpy() for tensor in session.run_graph(ids[graph], list(inputs))]

    return run


@pytest.fixture
def compilations(monkeypatch):
    """The input types of each graph that a session compiles."""
    seen, compile_graphs = [], ge._ge_options.compile_graphs

    def spy(graphs, *args, **options):
        image = compile_graphs(graphs, *args, **options)
        seen.append(" ".join(str(x.type) for x in graphs[0].inputs))
        return image

    monkeypatch.setattr(ge._ge_options, "compile_graphs", spy)
    return seen
