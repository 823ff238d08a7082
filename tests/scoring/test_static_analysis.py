import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.scoring.static_analysis import ImportScan, WarmStartHazard
from tests.support.evaluations import write

NAMES = st.from_regex(r"m[a-z_]{0,4}", fullmatch=True)
FORMS = [
    "import {0}.{1}",
    "import {0}.{1} as x, other",
    "import other, \\\n  {0}.{1}",
    "from {0} import {1}  # why",
    "from {0} import (\n  other as y,  # why\n  {1},\n)",
    "def f():\n\tfrom {0}.{1} import *",
    "x = 1; import {0}.{1}",
    "if x: import {0}.{1}",
]


def sources(folder, text, others=None):
    write(folder, others or {})
    (folder / "main.py").write_bytes(text.encode())
    return ImportScan([str(folder / "main.py")], [str(folder)])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    NAMES,
    NAMES,
    st.sampled_from(FORMS),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_an_import_is_found_however_it_is_written(
    tmp_path_factory, package, module, form, mark, end
):
    text = mark + form.format(package, module).replace("\n", end)
    found = sources(tmp_path_factory.mktemp("code"), text).imports
    assert found - {"other", f"{package}.other"} == {package, f"{package}.{module}"}


@pytest.mark.parametrize(
    ("text", "hazards"),
    [
        (
            "seed = os.environ.get('A') or os.environ['B']\nif 'C' in os.environ: pass",
            WarmStartHazard(0),
        ),
        ("os.environ['A'] == '1'; np.random.seed(0); torch.manual_seed(0)", WarmStartHazard(0)),
        ("warnings.filterwarnings('ignore')", WarmStartHazard(0)),
        ("os.environ[names[0]] = '1'", WarmStartHazard.PREPARES_IMPORTS),
        ("os.environ['A'] += ':b'", WarmStartHazard.PREPARES_IMPORTS),
        ("os.environ |= more", WarmStartHazard.PREPARES_IMPORTS),
        ("del os.environ['A']", WarmStartHazard.PREPARES_IMPORTS),
        ("os.sched_setaffinity(0, [0])", WarmStartHazard.PREPARES_IMPORTS),
        ("warnings.simplefilter('error')", WarmStartHazard.PREPARES_IMPORTS),
        ("random.seed(0)", WarmStartHazard.SEEDS_RANDOM),
        ("seed_everything(0)", WarmStartHazard.SEEDS_RANDOM),
        ("tracemalloc.start()", WarmStartHazard.INSPECTS_ITS_PROCESS),
    ],
)
def test_hazards_are_found(tmp_path, text, hazards):
    assert sources(tmp_path, text).hazards == hazards


def test_links_that_lead_in_circles_are_read_once(tmp_path):
    for name in "ab":
        (tmp_path / name).symlink_to(tmp_path)
    assert (
        "numpy"
        in sources(tmp_path, "from .a import main\nfrom .b import main\nimport numpy").imports
    )


def test_leading_imports_end_at_the_first_code_of_the_project(tmp_path):
    found = sources(tmp_path, '"Doc"\nimport a.b\nimport own\nimport c', {"own.py": ""})
    assert found.leading_imports(str(tmp_path / "main.py")) == {"a", "a.b"}
