"""`ge report`: its facts, and the page in a real browser. Set GE_BROWSER if Chromium is not on the path."""

import itertools
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from api.samples import floats, lookup, model_of
from inspection.planting import layers

BROWSER = os.environ.get("GE_BROWSER") or next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
QUIET = "gpu quic background-networking component-update sync"
HOSTILE = '</script><img src=x onerror="window.hacked=1"><!-- ${script} \u2028 \'\\'


def facts_in(path):
    return json.loads(re.search('id="facts">(.*?)</script>', Path(path).read_text())[1])


def test_the_graphs_have_the_model_s_edges(command):
    onnx.save(layers(2), "m.onnx")
    command("report", "m.onnx", "-o", "page.html", "--no-run")
    facts = facts_in("page.html")
    source, kernels = facts["source"], facts["kernels"]
    reads = {node["name"]: [source[place]["name"] for place in node["from"]] for node in source}
    assert (reads["add_1"], reads["product_0"], reads["h2"]) == (["squash_1", "add_0"], ["h0"], ["add_1"])
    assert [(node["op"], node["from"]) for node in kernels] == [
        ("input", []),
        ("product", [0]),
        ("product", [1]),
        ("output", [2]),
    ]
    assert kernels[1]["results"] == [["h1", "f32[rows, 32]", "its reader uses each element many times"]]
    assert facts["profile"] is None and not re.search(r"https?:|\b(src|href)=|url\(", Path("page.html").read_text())


def test_the_arena_s_map_has_no_overlap_and_the_size_that_a_run_takes():
    branches = " ".join(f"p{i} = MatMul(x, w{i}) s{i} = Softmax(p{i}) q{i} = MatMul(s{i}, v{i})" for i in range(3))
    weights = {f"w{i}": floats(64, 32 * (i + 1)) for i in range(3)} | {
        f"v{i}": floats(32 * (i + 1), 8) for i in range(3)
    }
    source = model_of(f"(float[n, 64] x) => (float[] y) {{ {branches} y = Sum(q0, q1, q2) }}", **weights)
    ge.report(source, "page.html", [floats(7, 64)], seconds=None)
    arena, model = facts_in("page.html")["arena"], ge.compile(source)
    model.run([floats(7, 64)])
    assert arena["bytes"] == model.summary.arena_bytes and len(arena["buffers"]) > 2
    for a, b in itertools.combinations(arena["buffers"], 2):
        apart = a["start"] + a["bytes"] <= b["start"] or b["start"] + b["bytes"] <= a["start"]
        assert apart or a["users"][-1] < b["users"][0] or b["users"][-1] < a["users"][0]


def test_a_model_that_does_not_run_is_reported_without_a_profile():
    failing = model_of("(int64[2] i) => (float[] y) { j = Add(i, k) y = Gather(w, j) }", w=floats(3), k=np.int64([9]))
    ge.report(failing, "page.html", seconds=0)
    assert "did not run on random inputs" in facts_in("page.html")["notes"][0]
    with pytest.raises(ge.GeError, match="out of range"):
        ge.report(lookup(), "other.html", [[64]], seconds=0)
    assert os.listdir() == ["page.html"]


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET.split())]
        yield playwright.chromium.launch(executable_path=BROWSER, args=flags, timeout=0)


@pytest.fixture
def open_page(browser):
    """Any error of the page, and any request for another file, fails the test."""
    page, complaints = browser.new_page(viewport={"width": 1300, "height": 800}), []
    page.set_default_timeout(180_000)
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))

    def open_(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_
    page.close()
    assert complaints == []


def colours_of(page, canvas):
    """How many different colours a canvas has, once it is drawn."""
    script = """async (canvas) => {
        for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return new Set(new Uint32Array(data.buffer)).size;
    }"""
    return page.locator(canvas).evaluate(script)


def test_each_view_shows_the_model_and_names_stay_text(open_page):
    model = layers()
    model.graph.node[4].name = model.graph.node[4].output[0] = model.graph.node[5].input[0] = HOSTILE
    onnx.save(model, "<b>&amp;.onnx")
    ge.report("<b>&amp;.onnx", "page.html", [floats(40, 32)], seconds=0)
    page = open_page("page.html")
    assert page.text_content("h1") == "<b>&amp;.onnx" and page.title().startswith("<b>&amp;.onnx")
    assert all(colours_of(page, canvas) > 20 for canvas in ("#source-graph", "#kernel-graph", "#timeline"))

    page.keyboard.type("/ONERROR")
    assert page.text_content("#found").startswith("1 of 1") and HOSTILE in page.text_content("#details")
    page.click("#details button")
    assert "Kernel 1: product" in page.text_content("#details") and "GFLOP/s" in page.text_content("#details")
    page.click("#source-graph")  # which has moved to the kernel's nodes, with the second of three in the middle
    assert page.text_content("#details .name") == "Tanh"
    page.keyboard.press("ArrowDown")
    assert "add_1" in page.text_content("#details")

    page.click("[data-view=profile]")
    assert page.locator("#profile tbody tr").count() == 1
    page.fill("#search", "")
    page.click("#profile th >> nth=0")
    assert page.locator("#profile tbody td:first-child").all_text_contents() == ["0", "1", "2", "3"]
    page.click("[data-view=memory]")
    assert colours_of(page, "#arena") > 20
    page.check("#by-time")
    page.click("[data-view=passes]")
    page.click("#passes summary >> text=its reader uses each element many times")
    page.click("#passes .names button >> text=h2")
    assert HOSTILE in page.text_content("#details") and "simplify" in page.text_content("#passes")
    assert page.locator("img").count() == 0 and page.evaluate("() => window.hacked") is None


def test_a_node_is_found_among_five_thousand(open_page):
    steps = (f"[wave_{i}] s{i} = Sin(x{i}) [sum_{i}] x{i + 1} = Add(s{i}, x{i})" for i in range(2500))
    ge.report(model_of(f"(float[8] x0) => (float[8] x2500) {{ {' '.join(steps)} }}"), "page.html", seconds=None)
    page = open_page("page.html")
    assert page.locator("*").count() < 1000
    page.fill("#search", "sum_24")
    assert page.text_content("#found").startswith("1 of 111")
    page.fill("#search", "wave_2345")
    page.keyboard.press("Escape")
    page.click("#source-graph")
    assert "wave_2345" in page.text_content("#details")
    page.click("#fit-source")
    assert colours_of(page, "#source-graph") > 3


def test_an_om_has_its_profile_and_says_what_needs_the_source(open_page, command):
    ge.compile(layers()).save("m.om")
    command("report", "m.om", "-o", "page.html", "--seconds", "0", "--input-shape", "h0:9,32")
    page = open_page("page.html")
    assert "m=9 n=32 k=32" in page.inner_text("#profile") and "product_3" in page.inner_text("#profile")
    page.click("[data-view=graph]")
    assert "needs the model's source" in page.inner_text("#graph")
