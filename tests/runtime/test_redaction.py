import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.runtime.redaction import MASK, PublishingRedactor, Redactor, is_secret

SECRET = "OPENAI_API_KEY HF_TOKEN PGPASSWORD AWS_SECRET_ACCESS_KEY db_pass MYSQL_PWD SSH_AUTH_SOCK"
PLAIN = "PATH PWD OLDPWD MAX_TOKENS TOKENIZERS_PARALLELISM GIT_AUTHOR_NAME KEYBOARD SSL_CERT_FILE"


def test_secrets_are_known_by_name_and_by_look():
    names = f"{SECRET} {PLAIN}".split()
    assert [name for name in names if is_secret(name, "x")] == SECRET.split()
    assert is_secret("CACHE", "redis://:pw@host")
    assert is_secret("X", "ghp_" + "a1" * 18)
    assert not is_secret("INDEX", "https://host:8080/a@b")


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:word-0123@db/x",
        "postgresql://db/x?user=me&password=word-0123&sslmode=require",
        "host=db password='word-0123' user=me",
        "Server=db;Pwd=word-0123;",
    ],
)
def test_a_password_is_found_in_any_form_of_a_databases_address(address):
    assert is_secret("DATABASE", address)
    redact = Redactor({"DATABASE": address})
    assert redact("word-0123 f(password=mine_0123)") == f"{MASK} f(password=mine_0123)"


@pytest.mark.parametrize(
    "key",
    [
        "sk-ant-api03-" + "aB3_" * 10,
        "hf_" + "aB" * 17,
        "AKIA" + "X7" * 8,
        "-----BEGIN RSA PRIVATE KEY-----\n" + "aB+/" * 16 + "\n" + "cD" * 12,
    ],
)
def test_well_known_keys_are_masked(key):
    assert Redactor({})(f"key='{key}' score: 1") == f"key='{MASK}' score: 1"


@pytest.mark.parametrize("value", ["", "1", "true", "ollama", "password", "12345678", "0.912345"])
def test_ordinary_values_of_secret_variables_mangle_nothing(value):
    text = f"{value} score: 0.912345678 sk-learn-compatible-estimator-wrapper"
    assert Redactor({"A_KEY": value})(text) == text


def test_short_secrets_are_masked_as_whole_words_and_long_ones_line_by_line():
    redact = Redactor({"A_KEY": "abc123", "X": "one-long-line-1\nanother-line-2"}, ["X"])
    assert redact("abc123 0fabc123d another-line-2") == f"{MASK} 0fabc123d {MASK}"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text("abcXYZ019+/.*\\", min_size=24), st.text(), st.floats())
def test_a_secret_never_survives_and_a_number_always_does(secret, noise, number):
    redacted = Redactor({"A_TOKEN": f"x{secret}"})(f"{noise}x{secret}{noise} score: {number}")
    assert f"x{secret}" not in redacted
    assert redacted.endswith(f" score: {number}")


def test_code_that_an_agent_edits_keeps_what_only_publishing_masks():
    code = 'eos_token = "stop"\n'
    assert Redactor({})(code) == code
    assert PublishingRedactor()(code) == f'eos_token = "{MASK}"\n'


@pytest.mark.parametrize(
    "code", ['input("Password: ").strip()', 'say("token: " + name + "!")', "password = read()"]
)
def test_publishing_leaves_the_code_around_a_string(code):
    assert PublishingRedactor()(code) == code


@pytest.mark.parametrize("path", ["a.py", "a.yaml"])
def test_publishing_takes_time_in_proportion_to_the_text(path):
    pieces = ["a", " ", "a=", "token=", 'token="', '"token: " ', "TOKEN=1", "https://", "\\", "1"]
    text = "\n".join("token: " + piece * (200_000 // len(piece)) for piece in pieces)
    started = time.process_time()
    assert PublishingRedactor()(text, path).count("\n") == text.count("\n")
    assert time.process_time() - started < 5


@pytest.mark.parametrize(
    ("path", "text", "published"),
    [
        ("run.sh", "CACHE_KEY=v1 python train.py", "CACHE_KEY=[redacted] python train.py"),
        ("run.sh", "CACHE_KEY=v1;cp a b", "CACHE_KEY=[redacted];cp a b"),
        ("run.sh", 'export HF_TOKEN="$HF_TOKEN" MAX_TOKENS=100', None),
        ("run.sh", "TOKEN=$(cat answers)", None),
        ("run.sh", 'PASSWORD="$USER-hunter" make', "PASSWORD=[redacted] make"),
        ("run.sh", "PASSWORD=${PASSWORD:-hunter} make", "PASSWORD=[redacted] make"),
        ("Makefile", "TOKEN=two words", "TOKEN=[redacted]"),
        ("Makefile", "\tTOKEN=abc make", "\tTOKEN=[redacted] make"),
        ("login.py", 'password = "<hunter2>"', 'password = "[redacted]"'),
        ("model.py", 'api_key = "${WIKI_API_KEY}"', None),
    ],
)
def test_publishing_masks_literal_values_and_hides_no_command(path, text, published):
    assert PublishingRedactor()(text, path) == (published or text)


def test_a_secret_is_masked_as_a_url_holds_it():
    assert Redactor({"MY_TOKEN": "madeup/Tk93+hsQ7"})("?t=madeup%2FTk93%2BhsQ7") == f"?t={MASK}"
