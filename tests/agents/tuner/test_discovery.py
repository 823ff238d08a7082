import json
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.agents.tuner.axes import axis_for
from kapso.agents.tuner.constants import Bounds, Constant, Role, spell
from kapso.agents.tuner.discovery import MOST_PARAMETERS, find_parameters, read_texts
from kapso.errors import AgentUnavailable
from kapso.workspace.edit_rules import EditRules

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def parameters(files, goal="", tune=("*",), **rules):
    return find_parameters(
        files, EditRules(files, evaluator_files=["evaluate.py"], **rules), goal, tune
    )


def found(path, text):
    constants = [parameter.constant for parameter in parameters({path: text})]
    return {constant.name: text[constant.start : constant.end] for constant in constants}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "RATE = 1e-3\nSHIFT: int = -4\nFAST = True",
            {"RATE": "1e-3", "SHIFT": "-4", "FAST": "True"},
        ),
        ("a, b = 3, .5", {"a": "3", "b": ".5"}),
        ("label = 'é☃'; size = 1_000\x0c\rdepth = 3", {"size": "1_000", "depth": "3"}),
        ("Model(depth=3, layers=(64, 32))", {"depth": "3", "layers[0]": "64", "layers[1]": "32"}),
        ("def fit(x, rate=0.1, *, warm=False): ...", {"rate": "0.1", "warm": "False"}),
        ("P = {'tree': {'depth': 4}}", {"P.tree.depth": "4"}),
        ("class A:\n def __init__(self):\n  self.decay = 0.9", {"decay": "0.9"}),
        ("p.add_argument('--rate', default=0.1, nargs=3)", {"rate": "0.1"}),
        ("def f(x):\n return x * 0.75 + 1", {"": "0.75"}),
        ("def f(size, seed): ...\nf(30, 42)", {"size": "30"}),
        ("for seed in [7, 42]:\n run(depth=3)", {"depth": "3"}),
    ],
)
def test_python_constants_are_found(source, expected):
    assert found("model.py", source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "SEED = 42\nSEEDS = [3, 4]\nsplit(random_state=7)\nC = {'seed': 5}",
        "random.seed(42); np.random.default_rng(7); torch.manual_seed(3 * 5); random.Random(4.0)",
        "LUCKY = 42\nrandom.Random(x=LUCKY)",
        "LUCKY = 42\nModel(random_state=LUCKY + 3)",
        "p.add_argument('--seed', default=3)",
        "seed += 17\nrun(seed * 31)\n[f(seed) for seed in (5,6)]",
        "def get_seed():\n return 4 * 11",
        "__version__ = (1, 4)\nAPI_VERSION = 3\nVERBOSE = True\nPORT = 8080\nfit(n_jobs=4)",
        "sys.exit(3)\nraise SystemExit(4)\ndef main():\n return 3",
        "PRICE = 3\nx = row[PRICE] + row[4] + row[5:9].sum(axis=1)",
        "def f(xs):\n total = 0\n done = False\n for x in xs:\n  total += x\n  done = True",
        "print(f'{x * 100:.3f}', round(x, 3)); assert x < 0.5",
        "class Kind(Enum):\n A = 3",
        "MASK = 0xFF\nHUGE = 1e999\nZ = 3j\ny = 3 ** x",
        "TABLE = [3, 4, 5, 6, 7, 8, 9, 10, 11]\nGRID = [[3, 4], [5, 6]]",
        "DOC = '''\nx = 3  # kapso: nonsense\n'''",
        "RATE = 0.5  # kapso: fixed",
        "RATE = 0.5\ndef broken(:",
        "SEED = 3  # kapso: 1..9",
    ],
)
def test_what_is_no_parameter_is_left(source):
    assert found("model.py", source) == {}


def test_a_seed_is_known_by_its_use_in_another_file():
    files = {"run.py": "random.seed(config['lucky'])", "config.json": '{"lucky": 4, "depth": 3}'}
    assert [parameter.label for parameter in parameters(files)] == ["depth"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.json", '{"note": "x: 5, #", "net": {"rate": 1e-3, "sizes": [8, 4]},\n"on": true}'),
        ("a.yaml", "on: true # 4\nnet:\n  rate: &r 1e-3\n  sizes: [8, 4]\nq: '7'\nr: *r\nv: 1.2.3"),
        (
            "a.toml",
            "on = true # x = 4\nat = 1979-05-27 07:32:00\ns = '''\ny = 3\n'''\n"
            '["net"]\nrate = 1e-3\nsizes = [\n 8, # 9\n 4,\n]',
        ),
        ("a.toml", "on = true\r\nnet = {rate = 1e-3, sizes = [8, 4]}\r\n"),
    ],
)
def test_settings_are_found(path, text):
    expected = {"net.rate": "1e-3", "net.sizes[0]": "8", "net.sizes[1]": "4", "on": "true"}
    assert found(path, text) == expected


numbers = st.integers(-999, 999) | st.floats(-1e9, 1e9)
tables = st.dictionaries(
    st.sampled_from(["aa", "bb", "cc"]),
    st.recursive(
        numbers | st.text('x:=,[]{}#"\\ é'),
        lambda inner: st.dictionaries(st.sampled_from(["aa", "bb"]), inner),
        max_leaves=4,
    ),
)


def flattened(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif not isinstance(value, str):
            yield prefix + key, value


def as_toml(table, joint="\n"):
    def value(v):
        return f"{{{as_toml(v, ', ')}}}" if isinstance(v, dict) else json.dumps(v)

    return joint.join(f"{key} = {value(v)}" for key, v in table.items())


@quick
@given(tables)
def test_settings_readers_agree_with_the_real_parsers(table):
    for path, dump in (("a.json", json.dumps), ("a.yaml", yaml.safe_dump), ("a.toml", as_toml)):
        read = {
            parameter.label: parameter.constant.value
            for parameter in parameters({path: dump(table)})
        }
        assert read == dict(flattened(table))


@quick
@given(numbers, st.sampled_from(["x", "rate", "dropout", "batch_size", "beta"]), st.floats(-40, 40))
def test_any_proposed_number_keeps_its_type_in_every_format(start, name, position):
    axis = axis_for(Constant(0, 0, name, start, Role.NAMED))
    value = axis.value(position)
    literal = spell(value)
    assert axis.position(start) == 0
    for read in (json.loads(literal), yaml.safe_load(literal), tomllib.loads(f"a={literal}")["a"]):
        assert (type(read), read) == (type(start), value)


@pytest.mark.parametrize(
    ("name", "start", "holds"),
    [
        ("dropout", 0.3, lambda v: 0 < v < 1),
        ("skip_probability", 0.0, lambda v: 0 <= v <= 1),
        ("cooling", 0.999, lambda v: 0 < v < 1),
        ("learning_rate", 0.1, lambda v: v > 0),
        ("weight_decay", 0.0, lambda v: v >= 0),
        ("max_depth", 3, lambda v: v >= 1),
        ("batchSize", 64, lambda v: v.bit_count() == 1),
    ],
)
def test_ranges_suit_the_name(name, start, holds):
    axis = axis_for(Constant(0, 0, name, start, Role.NAMED))
    values = {axis.value(step / 3) for step in range(-30, 30)}
    assert len(values) > 3
    assert all(map(holds, values))


@pytest.mark.parametrize(
    ("path", "text", "literal", "meaning"),
    [
        ("a.c", "#define TILE2 16u // kapso: 1..64", "16", Bounds(1, 64)),
        ("a.c", "float r = 0.5f; /* kapso: 1e-5..1 log */\r\n", "0.5", Bounds(1e-5, 1, log=True)),
        ("a.rs", "// kapso: -2.5 .. 2.5\nlet x: f64 = -1.0f64;", "-1.0", Bounds(-2.5, 2.5)),
        ("a.sql", "LIMIT 10 -- kapso: 1..50 -- why not", "10", Bounds(1, 50)),
        ("a.py", 'f(kernel="rbf")  # kapso: "rbf" | "a|b"', '"rbf"', ('"rbf"', '"a|b"')),
        ("Makefile", "FLAGS = -O2 # kapso: -O2 | -O3", "-O2", ("-O2", "-O3")),
        ("a.py", "VERBOSE = 16  # kapso: 1 | 16", "16", ("1", "16")),
    ],
)
def test_a_comment_declares_a_parameter(path, text, literal, meaning):
    [constant] = [parameter.constant for parameter in parameters({path: text})]
    assert text[constant.start : constant.end] == literal
    assert (constant.bounds or constant.choices) == meaning


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("9..1", "low end"),
        ("0..9 log", "above zero"),
        ("1..", "neither"),
        ("1..9 lgo", "neither"),
        ("", "neither"),
        ("5..9", "no number within"),
        ("3 |", "two or more"),
        ("4 | 5", "none of the choices"),
    ],
)
def test_a_malformed_declaration_names_its_place(declaration, cause):
    with pytest.raises(AgentUnavailable, match=f"src/a.go:2: .*{cause}"):
        parameters({"src/a.go": f"package a\nconst n = 3 // kapso: {declaration}\n"})


@quick
@given(st.text("0123456789.|-e \"'log\r\n", max_size=12), st.sampled_from(["a.c", "a.py", "a.yml"]))
def test_any_declaration_is_followed_or_explained(declaration, path):
    try:
        constants = [
            parameter.constant for parameter in parameters({path: f"n = 1 # kapso:{declaration}"})
        ]
    except AgentUnavailable as error:
        constants = []
        assert str(error).startswith(f"{path}:1: ")  # noqa: PT017
    assert all(axis_for(constant).position(constant.value) == 0 for constant in constants)


@pytest.mark.parametrize(
    ("tune", "names"),
    [
        ([], {"TILE"}),
        (["RATE"], {"TILE", "RATE"}),
        (["rate"], {"TILE"}),
        (["RATE*", "net.*"], {"TILE", "RATE", "RATE_DECAY", "net.sizes[0]", "net.sizes[1]"}),
        (["net.sizes[1]"], {"TILE", "net.sizes[1]"}),
        (["", "a.py:*", "half", "SEED", "G"], {"TILE"}),
        (["*"], {"TILE", "RATE", "RATE_DECAY", "net.sizes[0]", "net.sizes[1]", "a.py:6"}),
    ],
)
def test_only_what_is_declared_or_named_is_a_parameter(tune, names):
    source = (
        "TILE = 8  # kapso: 1..64\nRATE = 0.1\nRATE_DECAY = 0.9\nSEED = 4\n"
        "G = 9.81  # kapso: fixed\nhalf = G * 0.5\n"
    )
    files = {"a.py": source, "b.json": '{"net": {"sizes": [8, 4]}}'}
    assert {parameter.label for parameter in parameters(files, tune=tune)} == names


def test_a_named_constant_is_not_crowded_out_by_likelier_ones():
    source = "".join(f"N{n} = 5\n" for n in range(MOST_PARAMETERS)) + "def f(depth=3): ..."
    assert [parameter.label for parameter in parameters({"a.py": source}, tune=["depth"])] == [
        "depth"
    ]


def test_only_evolve_blocks_are_searched():
    source = "A = 3\n# EVOLVE-BLOCK-START\nB = 4\n# EVOLVE-BLOCK-END\nC = 5  # kapso: 1..9\n"
    assert found("model.py", source) == {"B": "4"}


def test_files_that_are_not_the_program_are_left():
    python = ["evaluate.py", "tests/test_a.py", "kapso_evaluation/a.py", "setup.py", "kept.py"]
    others = ["package.json", "package-lock.json", ".github/ci.yml", "data/a.json", "compose.yaml"]
    files = dict.fromkeys([*python, "model.py"], "N = 5") | dict.fromkeys(others, '{"n": 5}')
    files |= {"rows.json": '[{"n": 5}]', "points.json": json.dumps({"xs": list(range(20))})}
    assert [parameter.path for parameter in parameters(files, protect=["kept.py"])] == ["model.py"]


def test_links_and_binary_files_are_not_read(tmp_path):
    (tmp_path / "model.py").write_text("N = 5")
    (tmp_path / "link.py").symlink_to("model.py")
    (tmp_path / "weights").write_bytes(b"\xff\xfe")
    assert list(read_texts(tmp_path, ["model.py", "link.py", "weights", "gone.py"])) == ["model.py"]


def test_a_big_repository_is_ranked():
    files = {f"lib/m{n}.py": "OTHER = 5\nMORE = 6" for n in range(400)} | {
        "evaluate.py": "from zoo import model",
        "zoo/model.py": "import helper\nDEPTH = 3\nBEAM_WIDTH = 4",
        "zoo/helper.py": "RATE = 0.1",
        "zoo/z.c": "int tile = 8; // kapso: 1..64",
    }
    labels = [parameter.label for parameter in parameters(files, "Find the best beam width")]
    assert labels[:4] == ["tile", "BEAM_WIDTH", "DEPTH", "RATE"]
    assert len(labels) == MOST_PARAMETERS
