"""What goes in and what comes out: staged files, tables, and results as plain data."""

import dataclasses
import datetime
import enum
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from kapso.deployment import file_transfer
from kapso.deployment.serving import json_codec
from kapso.deployment.serving.attachments import Attachments
from kapso.deployment.serving.tables import TablePredictor
from tests.support.deployments import files_in
from tests.support.projects import write

Point = dataclasses.make_dataclass("Point", ["x"])
Colour = enum.Enum("Colour", {"RED": "red"})


def sent(value):
    strict = json.dumps(json_codec.to_json_data(value), allow_nan=False)
    return json.loads(strict, object_hook=json_codec.restore)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        (
            (np.float32(0.5), np.int64(1), np.bool_(True), np.str_("a"), np.array(2.0)),
            [0.5, 1, True, "a", 2.0],
        ),
        ({np.int64(1): {2}, (1, 2): None}, {"1": [2], "[1, 2]": None}),
        (np.array(["2027-01-02"], "datetime64[ns]"), ["2027-01-02T00:00:00.000000000"]),
        (
            pd.DataFrame({"a": [1, pd.NA], "b": ["x", "y"]}),
            [{"a": 1, "b": "x"}, {"a": None, "b": "y"}],
        ),
        (pd.DataFrame({"k": ["x", "x"], "v": [1, 2]}).groupby("k").sum(), [{"k": "x", "v": 3}]),
        (pd.Series([5, 6]), [5, 6]),
        (pd.concat([pd.Series([5]), pd.Series([6])]), [5, 6]),
        (pd.Series([7, 3, 3]).value_counts(), {"3": 2, "7": 1}),
        (pd.Series([5, 6], index=["a", "a"]), [["a", 5], ["a", 6]]),
        (pd.DataFrame({"k": ["x"]}).set_index("k", drop=False), [{"k": "x"}]),
        (pd.cut(pd.Series([1]), [0, 2]), ["(0, 2]"]),
        ((np.longdouble(1.5), {"$bytes": "no such"}), [1.5, {"$bytes": "no such"}]),
        (pd.Series(["a", "a", "b"]).value_counts(), {"a": 2, "b": 1}),
        (pd.Series(pd.to_datetime(["2027-01-02", None])), ["2027-01-02T00:00:00", None]),
        (
            [Point(Colour.RED), Decimal("0.1"), datetime.timedelta(minutes=1), Path("a")],
            [{"x": "red"}, "0.1", 60.0, "a"],
        ),
        (iter(range(2)), [0, 1]),
    ],
)
def test_results_become_plain_data(value, expected):
    assert repr(sent(value)) == repr(expected)


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
    )
)
def test_plain_data_arrives_unchanged(value):
    assert repr(sent(value)) == repr(value)


def test_columns_of_one_name_are_refused_and_not_dropped():
    with pytest.raises(ValueError, match="different names"):
        sent(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_endless_nesting_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="nested more than 100"):
        file_transfer.FileTransfer().attach(loop)


@pytest.fixture
def received(tmp_path, monkeypatch):
    """What the solution gets of the caller's inputs."""
    files = {"test.csv": "rows", "notes": "words", "set/a/b.txt": "b", "set/.env": "KEY=1"}
    monkeypatch.chdir(write(tmp_path / "caller", files))
    unpack = Attachments(str(write(tmp_path / "server", {}))).unpack
    return lambda inputs: json.loads(
        json_codec.dumps(file_transfer.FileTransfer().attach(inputs)), object_hook=unpack
    )


def test_paths_are_attached_wherever_they_lie(received, tmp_path):
    inputs = {
        "jobs": [{"input_file": "notes"}],
        "data": "test.csv",
        "any": ("./notes", Path("notes")),
        "image_dir": "set",
    }
    got = received(inputs)
    paths = [Path(each) for each in (got["jobs"][0]["input_file"], got["data"], *got["any"])]
    assert [(path.name, path.read_text()) for path in paths] == [
        ("notes", "words"),
        ("test.csv", "rows"),
        *[("notes", "words")] * 2,
    ]
    assert all(path.is_relative_to(tmp_path / "server") for path in paths)
    assert files_in(got["image_dir"]) == ["a/b.txt"]


@pytest.mark.parametrize(
    "inputs",
    [
        "notes",
        {"tokens": ["notes", "set", ".", "/", "..", "", "a\0b.csv"]},
        {"text": "test.csv", "user_prompt": "./notes"},
        {"profile": "notes", "path": "/"},
        {"data_path": "s3://bucket/test.csv", "log_path": "./new.csv"},
    ],
)
def test_words_stay_words(received, inputs):
    assert received(inputs) == inputs


def test_files_that_cannot_be_sent(received, monkeypatch):
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="there is no file"):
        received(Path("pipe"))
    monkeypatch.setattr(file_transfer, "MAX_ATTACHED_BYTES", 6)
    with pytest.raises(ValueError, match="their files have over"):
        received([Path("notes"), Path("test.csv")])


@pytest.mark.parametrize(
    "attachment", [{"$file": "..", "base64": ""}, {"$folder": "a", "files": {"../../x": ""}}]
)
def test_an_attachment_stays_in_its_folder(received, attachment):
    with pytest.raises(ValueError, match="no name for an attachment"):
        received(attachment)


@pytest.mark.parametrize("name", ["other.txt", "out/../other.txt", "out//tmp/x", "outer/x"])
def test_an_answer_writes_only_where_it_was_asked_to(tmp_path, monkeypatch, name):
    monkeypatch.chdir(here := write(tmp_path / "here", {}))
    (call := file_transfer.FileTransfer()).attach({"output_dir": "out", "input_dir": "."})
    with pytest.raises(ValueError, match=r"nobody asked|no name for"):
        call.save_outputs({name: "aGk="})
    assert files_in(here) == []


@pytest.fixture
def through(tmp_path):
    def run(predict, content, first="rows", name="t.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return sent(TablePredictor(predict, first)({"data_path": str(tmp_path / name)}))

    return run


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,2.5\n3,4\n",
        "\ufeffa,b\r\n1,2.5\r\n3,4",
        "1,2.5\n\n3,4\n\n",
        "a;b\n1;2.5\n3;4\n",
        "a, cm\tb\n1\t2.5\n3\t4\n",
        "0,1\n1,2.5\n3,4\n",
        '"a", b\n1, 2.5\n"3",4\n',
        ",id,a,b,Target\n0,7,1,2.5,x\n1,8,3,4,y\n",
    ],
)
def test_a_table_as_people_save_it(through, content):
    assert through(lambda X: X[:, :].sum(1), content) == [3.5, 7.0]


def test_a_table_takes_the_form_that_predict_wants(through):
    assert through(lambda rows: [row["b"] for row in rows], "a\tb\n1\tx y\n", name="t.tsv") == [
        "x y"
    ]
    assert through(lambda frame: frame.b * 2, "a,b\n1,2\n") == [4]
    assert through(
        lambda texts: [text.upper() for text in texts], "text,label\nhi,1\nho,0\n", "records"
    ) == ["HI", "HO"]
    assert through(lambda row: np.atleast_2d(row)[0, 1], "a,b\n1,2\n3,4\n") == [2, 4]
    assert through(lambda row: row["b"] + 1, "a,b\n1,2\n3,4\n") == [3, 5]
    assert through(lambda X: X[:, 1], "x,y\n1,2\n") == [2]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_columns_that_a_model_knows_by_name_are_never_mixed_up(through):
    model = LinearRegression().fit(pd.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1]}), [0, 1, 10])
    assert through(model.predict, "a,b,label\n1,2,0\n", "records") == pytest.approx([21])
    with pytest.raises(ValueError, match="same order"):
        through(model.predict, "b,a\n2,1\n", "records")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text('ab1.,;\t"\r\n NA'))
def test_any_text_is_a_table_or_one_clear_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_bytes(content.encode())
    try:
        rows = TablePredictor(list, "rows")({"data_path": str(path)})
    except ValueError as error:
        assert "must be a CSV or TSV file" in str(error)  # noqa: PT017
    else:
        assert 0 < len(rows) <= len(content.splitlines())


@pytest.mark.parametrize("content", ["", "a,b\n", "a,b\n1\n"])
def test_a_file_that_is_no_table(through, content):
    with pytest.raises(ValueError, match="must be a CSV or TSV file"):
        through(list, content)
