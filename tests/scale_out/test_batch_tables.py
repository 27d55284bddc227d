"""`ge batch` on tables as people have them, against ONNX Runtime or NumPy on one row at a time.

One worker in this process stands in for Ray, which test_batch_on_ray.py covers.
"""

import contextlib
import decimal
import functools
import os
import pickle

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray
from ray.exceptions import RayError

import ge
from ge import batch
from ge.cli import main
from gecore.batch import cluster, job
from gecore.batch.worker import Worker
from onnx_text import floats, onnxruntime_session, proto_of

DOUBLE = "(float[n,2,3] x) => (float[n,2,3] y) { y = Add(x, x) }"
RUNNING = "(float[n,t] x) => (float[n,t] y) <int64 axis = {1}> { y = CumSum(x, axis) }"
LOOKUP = "(int64[n] x) => (float[n] y) <float[3] table = {10, 11, 12}> { y = Gather(table, x) }"
X = floats(5, 2, 3)


@pytest.fixture(autouse=True)
def _without_ray(monkeypatch, tmp_path):
    def run_round(job, pieces, workers):
        """Out of order, with one piece twice, and with a loss before the end."""
        worker = Worker(pickle.loads(pickle.dumps(job)))
        for number in [*pieces[2::2], pieces[0], pieces[0]]:
            yield number, worker.write_part(number)
        raise RayError("a machine is gone")

    monkeypatch.setattr(cluster, "connected", lambda address, cpus: contextlib.nullcontext())
    monkeypatch.setattr(cluster, "room_for_workers", lambda threads: 2)
    monkeypatch.setattr(cluster, "_run_round", run_round)
    monkeypatch.chdir(tmp_path)


@functools.cache
def model_of(text, **options):
    return ge.compile(proto_of(text), **options)


def run(model, table, row_group_size=None, **options):
    pq.write_table(pa.table(table), "in.parquet", row_group_size=row_group_size)
    batch.run(model_of(model) if isinstance(model, str) else model, "in.parquet", "out", overwrite=True, **options)
    return pq.read_table("out")


def answers(*arguments, **options):
    return run(*arguments, **options)["y"].to_pylist()


def permuted(x):
    storage = pa.FixedSizeListArray.from_arrays(x.transpose(0, 2, 1).ravel(), 6)
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [3, 2], permutation=[1, 0]), storage)


def variable(x, order):
    """pyarrow knows this type only from a file."""
    storage = pa.struct([("data", pa.list_(pa.float32())), ("shape", pa.list_(pa.int32(), 2))])
    notes = {"name": "arrow.variable_shape_tensor", "metadata": f'{{"permutation": {order}}}'}
    field = pa.field("x", storage, metadata={f"ARROW:extension:{key}": text for key, text in notes.items()})
    rows = [{"data": row.transpose(order).ravel(), "shape": row.transpose(order).shape} for row in x]
    pq.write_table(pa.table([pa.array(rows, storage)], pa.schema([field])), "in.parquet")
    return pq.read_table("in.parquet")["x"]


FORMS = {
    "lists of float64": lambda x: pa.array(x.tolist()),
    "large lists": lambda x: pa.array(x.tolist(), pa.large_list(pa.large_list(pa.float32()))),
    "fixed-size lists": lambda x: pa.array(x.tolist(), pa.list_(pa.list_(pa.float32(), 3), 2)),
    "flat lists": lambda x: pa.array(x.reshape(5, 6).tolist()),
    "Arrow's tensors": pa.FixedShapeTensorArray.from_numpy_ndarray,
    "Arrow's permuted tensors": permuted,
    "Arrow's ragged tensors": lambda x: variable(x, [0, 1]),
    "Arrow's ragged, permuted tensors": lambda x: variable(x, [1, 0]),
    "Ray's tensors": ArrowTensorArray.from_numpy,
    "Ray's ragged tensors": lambda x: ArrowVariableShapedTensorArray.from_numpy(list(x)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_column(form):
    result = run(DOUBLE, {"id": range(5), "x": FORMS[form](X)}, batch_size=2)
    assert result["y"].to_pylist() == (X + X).tolist()
    assert result["y"].type.value_type.value_type == pa.float32()
    assert result.select(["id", "x"]).equals(pq.read_table("in.parquet"))


@pytest.mark.parametrize("seed", range(3))
def test_ragged_rows_and_nulls_keep_their_places(seed, monkeypatch):
    monkeypatch.setattr(job, "_MOST_TABLE_ROWS", 21)
    random = np.random.default_rng(seed)
    rows = [random.integers(-9, 9, random.integers(5)).tolist() for _ in range(300)]
    for place in random.integers(300, size=20):
        rows[place] = None if place % 2 else [1, None]
    result = run(RUNNING, {"id": range(300), "x": rows}, [None, 7, 110][seed], batch_size=3)
    assert result["id"].to_pylist() == list(range(300))
    assert result["y"].to_pylist() == [None if x is None or None in x else np.cumsum(x).tolist() for x in rows]


def test_a_model_of_tokens_and_masks():
    text = """(int64[a,s] ids, float[b,t] mask, float[a] scale) => (float[a,4] y, float[a] total) <int64[1] one = {1}> {
        each = Gather(table, ids)  weights = Unsqueeze(mask, one)  sums = MatMul(weights, each)  y = Squeeze(sums, one)
        count = ReduceSum<keepdims = 0>(mask, one)  total = Mul(count, scale) }"""
    proto, random = proto_of(text, table=floats(50, 4)), np.random.default_rng(0)
    ids = [random.integers(50, size=random.integers(1, 4)) for _ in range(40)]
    masks, session = [random.integers(2, size=len(x)) for x in ids], onnxruntime_session(proto)
    table = pa.table({"tokens": ids, "mask": [x.astype(bool) for x in masks], "scale": range(40), "text": ["é"] * 40})
    pq.write_table(table, "in.parquet")
    report = batch.run(ge.compile(proto), "in.parquet", "out.parquet", columns={"ids": "tokens"}, keep=["text"])
    result = pq.ParquetFile("out.parquet").read()
    assert (result.schema.names, report.batch_size) == (["text", "y", "total"], 32)
    for place, row in enumerate(result.to_pylist()):
        feeds = {"ids": ids[place][None], "mask": masks[place][None].astype("f"), "scale": np.float32([place])}
        y, total = session.run(None, feeds)
        np.testing.assert_allclose(row["y"], y[0], rtol=1e-6, atol=1e-6)
        assert row["total"] == total[0]


@pytest.mark.parametrize(
    "options",
    [{"input_shape": f"x:{size},2,3"} for size in ("1", "4", "2~3")]
    + [{"input_shape": "x:-1,2,3", "dynamic_batch_size": "2,4"}],
)
def test_models_that_take_only_some_numbers_of_rows(options):
    assert answers(model_of(DOUBLE, **options), {"x": X.tolist()}) == (X + X).tolist()


def test_gears_whose_batch_depends_on_the_length():
    model = model_of(RUNNING, input_shape="x:-1,-1", dynamic_dims="4,1;2,2")
    assert answers(model, {"x": [[1, 2]] * 5 + [[7]]}) == [[1, 3]] * 5 + [[7]]


def test_models_without_an_axis_of_rows():
    positions = "(float[n,t] x) => (int64[2,k] y) { y = NonZero(x) }"
    assert answers(positions, {"x": [[0, 1, 1], [1, 0, 0], [0, 0, 0]]}) == [[[0, 0], [1, 2]], [[0], [0]], [[], []]]
    assert answers("(float[t] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }", {"x": [[1, 2], [], [4]]}) == [
        3,
        0,
        4,
    ]
    assert answers("(float x) => (float y) { y = Neg(x) }", {"anything": [1, 2]}) == [-1, -2]


def test_a_pattern_reads_a_table_of_spark_as_its_folder_does(tmp_path):
    for folder, x in (("year=2023", 0), ("year=2024", 2), ("_temporary", 1)):
        (tmp_path / "t" / folder).mkdir(parents=True)
        pq.write_table(pa.table({"x": [x]}), f"t/{folder}/a.parquet")
    (tmp_path / "t" / "_SUCCESS").touch()
    for pattern in ("t/*", "t/**", "t/year=*", "t/*/*.parquet"):
        batch.run(model_of(LOOKUP), pattern, "out", overwrite=True)
        assert pq.read_table("out").to_pydict() == {"x": [0, 2], "year": [2023, 2024], "y": [10, 12]}
    (tmp_path / "t" / "_delta_log").mkdir()
    with pytest.raises(ge.GeError, match="is a Delta table"):
        batch.run(model_of(LOOKUP), "t/*/*.parquet", "other")


def test_wide_decimals_reach_an_integer_input_exactly_or_not_at_all():
    model, large = "(int64[n] x) => (int64[n] y) { y = Neg(x) }", 2**53 + 1
    assert answers(model, {"x": pa.array([large, None, -3], pa.decimal128(38, 0))}) == [-large, None, 3]
    for bad in (f"{large}.5", 2**63, 2**64 + 1):
        with pytest.raises(ge.GeError, match=rf"row 1 of .* holds {bad}(\.0)?, which int64 cannot hold"):
            run(model, {"x": pa.array([1, decimal.Decimal(bad)], pa.decimal128(38, 1))})


def test_scalars_side_by_side_and_the_policies_for_nulls():
    frame = pd.DataFrame(
        {"a": [1.0, np.nan], "b": [True, False], "c, d": [decimal.Decimal("0.5")] * 2}, index=["p", "q"]
    )
    table, columns = pa.Table.from_pandas(frame), {"x": ["b,a", "c, d"]}
    assert answers(RUNNING, table, columns=columns) == [[1, 2, 2.5], None]
    assert pd.read_parquet("out").index.tolist() == ["p", "q"]
    np.testing.assert_array_equal(answers(RUNNING, table, columns=columns, nulls="nan")[1], [0, np.nan, np.nan])
    with pytest.raises(ge.GeError, match=r"row 1 of .*in.parquet': the column 'a' holds a null"):
        run(RUNNING, table, columns=columns, nulls="error")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([2, None, 0], pa.uint8()).dictionary_encode(), [12, None, 10]),
        (pa.array([2.0, None]), [12, None]),
        (pa.nulls(2), [None, None]),
        (pa.array([], pa.int64()), []),
    ],
)
def test_scalar_columns(column, expected):
    assert answers(LOOKUP, {"x": column}) == expected


def test_strings_in_and_out():
    proto = proto_of("(string[n] x, string[n] z) => (string[n] y) { y = StringConcat(x, z) }", opset=20)
    table = {"x": pa.array(["é", None, "", "é"]).dictionary_encode(), "z": ["a", "b", "c", "d"]}
    assert answers(ge.compile(proto), table) == ["éa", None, "c", "éd"]


def test_large_integers_stay_exact_beside_nulls():
    assert answers("(int64[n] x) => (int64[n] y) { y = Neg(x) }", {"x": [2**62 + 1, None]}) == [-(2**62) - 1, None]


def test_types_that_parquet_lacks_are_widened():
    casts = "y = Cast<to=16>(x) z = Cast<to=9>(x) h = Cast<to=10>(x)"
    text = f"(float[n] x) => (bfloat16[n] y, bool[n] z, float16[n] h) {{ {casts} }}"
    result = run(text, {"x": [1.5, 0]}, keep=[])
    assert result.schema.types == [pa.float32(), pa.bool_(), pa.float16()]
    assert result.to_pydict() == {"y": [1.5, 0], "z": [True, False], "h": [1.5, 0]}


def test_folders_with_partitions_and_files_that_differ(tmp_path):
    for name, columns in {
        "year=2024/city=S%C3%A3o/part-10.parquet": {"x": pa.array([2], pa.int32())},
        "year=2024/city=S%C3%A3o/part-2": {"x": [1], "note": ["hi"]},
        "year=999/city=__HIVE_DEFAULT_PARTITION__/a.PARQUET": {"x": [0]},
        "_temporary/a.parquet": {"x": [7]},
    }.items():
        (tmp_path / "in [1]" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / "in [1]" / name)
    (tmp_path / "in [1]" / "README.md").write_text("no data")
    batch.run(model_of(LOOKUP), ["in [1]", "in [1]/"], "deep/out")
    assert pq.read_table("deep/out").to_pydict() == {
        "x": [0, 1, 2],
        "note": [None, "hi", None],
        "year": [999, 2024, 2024],
        "city": [None, "São", "São"],
        "y": [10, 11, 12],
    }


LATE = [0] * 200


@pytest.mark.parametrize(
    ("model", "columns", "options", "message"),
    [
        (LOOKUP, {"x": [*LATE, 0, 9, 0]}, {}, "row 201 of .* index 9 is out of range"),
        (LOOKUP, {"x": [*LATE, 0.5]}, {}, "row 200 of .* 'x' holds 0.5, which int64 cannot hold"),
        (LOOKUP, {"x": pa.array([2**63], pa.uint64())}, {}, "which int64 cannot hold"),
        (RUNNING, {"x": [[], [1e300]]}, {}, "row 1 of .* which float32 cannot hold"),
        (DOUBLE, {"x": [X[0].tolist(), [[1, 2, 3], [4]]]}, {}, "row 1 of .* lists of different lengths"),
        (DOUBLE, {"x": [X[0].T.tolist()]}, {}, r"has shape \[3, 2\], but a row of the input 'x' has shape \[2, 3\]"),
        (DOUBLE, {"x": [[1] * 7]}, {}, r"has shape \[7\]"),
        (LOOKUP, {"x": [[[1]]]}, {}, "has rank 2 in each row"),
        (LOOKUP, {"x": ["1"]}, {}, "'x' is string, but the input 'x' takes numbers"),
        (LOOKUP, {"a": [1], "b": [1]}, {}, "the columns are 'a', 'b'. Choose with --column x=COLUMN"),
        (LOOKUP, {"x": [1]}, {"columns": {"x": "q"}}, "there is no column 'q'"),
        (LOOKUP, {"x": [1]}, {"columns": {"q": "x"}}, "the model has no input 'q'"),
        (LOOKUP, {"x": [1], "y": [1]}, {}, "two columns 'y': give --prefix"),
        (LOOKUP, {"x": [1]}, {"workers": 0}, "workers must be a whole number"),
        ("(float[2] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }", {"x": [1]}, {}, "'y' does not count rows"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(model, columns, options, message):
    with pytest.raises(ge.GeError, match=message):
        run(model, columns, **options)
    assert os.listdir() == ["in.parquet"]


def test_a_model_with_state_is_refused():
    model = ge.compile(
        proto_of("(float[1] x, float[1] s) => (float[1] y, float[1] t) { y = Add(x, s) t = Neg(y) }"), state={"t": "s"}
    )
    with pytest.raises(ge.GeError, match="keeps state"):
        run(model, {"x": [1]})


def test_a_piece_that_ends_every_worker_ends_the_job(monkeypatch):
    def run_round(job, pieces, workers):
        raise RayError("it died")

    monkeypatch.setattr(cluster, "_run_round", run_round)
    with pytest.raises(ge.GeError, match=r"keep dying, at rows 0 to 99 of .* Ray says: it died"):
        run(LOOKUP, {"x": LATE}, workers=2)
    assert os.listdir() == ["in.parquet"]


def test_a_failure_leaves_the_earlier_output():
    run(LOOKUP, {"x": LATE})
    with pytest.raises(ge.GeError, match="out of range"):
        run(LOOKUP, {"x": [*LATE, 9]})
    assert pq.read_table("out")["y"].to_pylist() == [10] * 200
    assert answers(LOOKUP, {"x": [1]}) == [11]


@pytest.fixture
def command(capsys, tmp_path):
    onnx.save(proto_of(LOOKUP), "m.onnx")
    pq.write_table(pa.table({"id": [5, 6], "k": [1, None]}), "in.parquet")

    def run_command(*arguments):
        return main(["batch", "m.onnx", *arguments]), *capsys.readouterr()

    return run_command


def test_the_command(command):
    status, out, err = command("in*.parquet", "out.parquet", "--column", "x = k", "--keep", "id", "--prefix", "p_")
    assert (status, err) == (0, "ge: 2 of 2 rows (100%)\n")
    assert "wrote 2 rows to out.parquet, with p_y" in out
    assert "null in 1 row" in out
    assert pq.read_table("out.parquet").to_pydict() == {"id": [5, 6], "p_y": [11, None]}


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["missing.parquet", "out"], "no such file"),
        (["m.onnx", "out"], "m.onnx' as Parquet"),
        (["cut.parquet", "out"], "cut.parquet' as Parquet"),
        (["spoiled.parquet", "out"], "spoiled.parquet' as Parquet"),
        (["mine", "out"], "no Parquet files"),
        (["s3://bucket/in", "out"], "is not a path"),
        (["in.parquet", "other.parquet", "out"], "other.parquet' do not fit"),
        (["in.parquet", "other.parquet"], "exists already: give --overwrite"),
        (["in.parquet", "in.parquet", "--overwrite"], "would destroy the input"),
        (["in.parquet", "m.onnx", "--overwrite"], "would destroy the model"),
        (["in.parquet", "mine", "--overwrite"], "holds 'notes.txt', which is no earlier output"),
        (["in.parquet", "m.onnx/out"], "cannot write"),
    ],
)
def test_bad_paths(command, tmp_path, paths, message):
    data = (tmp_path / "in.parquet").read_bytes()
    (tmp_path / "cut.parquet").write_bytes(data[:-20])
    (tmp_path / "spoiled.parquet").write_bytes(data[:4] + b"\xff" * 40 + data[44:])
    pq.write_table(pa.table({"k": ["text"]}), "other.parquet")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    status, out, err = command(*paths, "--column", "x=k")
    assert (status, out, err.count("ge: error:")) == (1, "", 1)
    assert message in err
    assert sorted(tmp_path.rglob("*")) == before
