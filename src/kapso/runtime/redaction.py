"""This module holds every rule that recognises a secret, and masks secrets in text.

How much is masked depends on where the text goes:

- `Redactor` is for what a running campaign handles: output, logs, and what agents are shown. It
  masks known values and well-known keys, since scores are parsed from this text and code is edited.
- `PublishingRedactor` is for what outlives the campaign: the report, the wiki and the lesson bank.
  It also masks whatever is assigned to a name such as `password`.
- `mask_new_credentials` is for code that is committed. That must still run, so only what is surely
  a credential is masked.

Every pattern must take time in proportion to the text, which can be huge and is not trusted.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from urllib.parse import quote

from kapso.config import VARIABLE, Config

MASK = "[redacted]"

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|COOKIE|WEBHOOK)(_|\d*$)"
    r"|(^|_)(KEYS|PASS|AUTH|AUTHORIZATION|BEARER|CREDS|DSN|JWT|PAT|HEADERS)(_|$)"
    r"|_PWD$|CONNECTION_STRING|^(OP|BW)_SESSION",
    re.IGNORECASE,
)
# These hold no secret but give access to some. Git's numbered settings only work all together.
_GATEWAY_NAME = re.compile(
    r"SSH_AUTH_SOCK|SSH_AGENT_PID|GPG_AGENT_INFO|DBUS_SESSION_BUS_ADDRESS|XAUTHORITY|KRB5CCNAME"
    r"|DOCKER_HOST|KUBECONFIG|\w+_ASKPASS|GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+|PARAMETERS)"
)
_URL_PASSWORD = r'://[^\s:/@"]{0,256}:(?P<password>[^\s/@"]{1,1024})@'
_KEY = (
    r"(?<![\w-])(?:sk-(?=[\w-]{0,64}[\dA-Z])[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"
    r"|(?:gh[pousr]|hf|gsk|npm|r8)_[A-Za-z\d]{30,}|github_pat_\w{22,}|(?:glpat|xox[a-z])-[\w-]{20,}"
    r"|pypi-AgE[\w-]{40,}|xai-[A-Za-z\d]{40,}|A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{35}"
    r"|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})"
)
_PRIVATE_KEY = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:(?:\s|\\n)+[A-Za-z\d+/=]{16,})*"
_WELL_KNOWN = re.compile(f"{_URL_PASSWORD}|{_KEY}|{_PRIVATE_KEY}", re.ASCII)
# As in PostgreSQL's "host=db password=x". Only variables are searched for it, since in code
# `password=x` is an ordinary keyword argument.
_CONNECTION_PASSWORD = re.compile(
    r"""(?:^|[\s;?&])(?:password|pwd) ?= ?('[^']+'|[^\s;&]+)""", re.IGNORECASE
)
_ENGINE_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "RAY_AUTH_TOKEN")
_PROVIDERS = ("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")
_ORDINARY = re.compile(r".{0,5}|[A-Za-z]{1,12}|[-+\d.,eE]{1,23}")

# Rules for published text.
_KEY_BLOCK = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[A-Za-z\d+/=\s]|\\[rn])*+")
_ASSIGNED_NAME = re.compile(r"""(?<![\w-])(?P<name>[\w-]++)(?:\\?["'])?\]?(?= {0,30}[:=])""")
_SIGN = r" {0,30}(?::=|=>|[:=]) {0,30}"
_QUOTED_VALUE = re.compile(
    r"(?:: ?\w{1,20}(?= ?=))?"  # a type, as in `token: str = "abcd"`
    + _SIGN
    + r"""[bru]?\\?(?P<quote>["'`])(?P<value>[^"'`\n]{3,}[^"'`\n\\])"""
)
_SETTINGS_FILE = re.compile(r"(?:\.(?:ya?ml|ini|cfg|conf|properties|sh)|Dockerfile|Makefile)$")
"""In these files, text needs no quotes."""
_BARE_VALUE = re.compile(
    _SIGN + r"(?!(?i:[-+\d.e]+|true|false|null|none)\s*(?:#|$))(?P<value>\S.*)", re.M
)
_SHELL_VALUE = re.compile(r"""=(?P<value>(?:"[^"\n]*+"|'[^'\n]*+'|\\.|[^\s;&|])++)""")
"""One word, since a command may follow, as in `API_KEY=abc python train.py`."""
_VARIABLE_REFERENCE = re.compile(r"""["']?\$\{\w+\}["']?,?""")  # as in "${API_KEY}"
_SHELL_VARIABLE = re.compile(r'"?\$\w+"?')
_RANDOM_VALUE = re.compile(r"(?=[\w./+=@!#%*~-]{0,200}\d)[\w./+=@!#%*~-]{8,200}")
_SHELL_SECRET = re.compile(
    r"((?:PASSW(?:OR)?D|SECRET|TOKEN|(?:API|SECRET|ACCESS)_?KEY)=)"
    r"(?!\d+\.\d+(?:[eE][-+]?\d+)?(?![\w./+=@!#%*~-]))"  # a metric, such as SECONDS_PER_TOKEN=0.012
    + _RANDOM_VALUE.pattern
)

# The rule for committed code.
_LONG_WORD = re.compile(r"[\w./+=:@!#$%*~-]{12,}", re.ASCII)

# Rules for a user's reply to an agent.
_ABOUT_CREDENTIALS = re.compile(
    r"(?<![a-z])(?:(?:api)?key|token|secret"
    r"|pass(?:word|wd|phrase)|credential|log ?in|auth)s?(?![a-z])",
    re.I,
)
_NAMED_SECRET = re.compile(
    r"(?:key|token|secret|password|passphrase)\w*(?: is|\s*[:=])\s*[\"']?([^\s\"']{6,})", re.I
)
_REPLY_WORD = re.compile(r"[^\s\"'`:=]{6,}")
_PLAIN_URL = re.compile(r"https?://[\w./-]+(?=\s|$)")
_LIKE_A_PASSWORD = re.compile(r"\d.*[A-Za-z]|[A-Za-z].*\d|[!#%&*]|[A-Za-z]{20}")
_LIKE_A_TOKEN = re.compile(r"(?=[A-Za-z]{0,15}\d)[A-Za-z\d]{16}")
_NAME_IN_CODE = re.compile(r"\$?[A-Z]+(?:_[A-Z]+)+|[a-z]+(?:_[a-z]+)+|[\w/-]+\.[a-z]{2,7}")


def is_secret(name: str, value: str) -> bool:
    """Tell whether an environment variable holds a secret, or gives access to one."""
    return bool(
        _SECRET_NAME.search(name) or _GATEWAY_NAME.fullmatch(name) or _secrets_inside(value)
    )


def engine_secrets(config: Config) -> dict[str, str]:
    """Return the variables for services that only the engine talks to.

    No agent gets them unless the user passes them. Paths and the agents' own keys are not among
    them.
    """
    settings = config.model_dump_json(include={"tools", "knowledge", "research"})
    names = {*VARIABLE.findall(settings), *_ENGINE_TOKENS} - set(config.sandbox.pass_env)
    values = {name: os.environ.get(name, "") for name in names if not name.startswith(_PROVIDERS)}
    return {name: value for name, value in values.items() if value and not value.startswith("/")}


def without_credentials(text: str) -> str:
    """Remove the `user:password@` or `token@` from each web address in `text`."""
    return re.sub(r"(https?://)[^/@\s]+@", r"\1", text)


class Redactor:
    """Masks the secret values of an environment, and anything shaped like a well-known key.

    `also_secret` names variables that are secret although nothing about them says so.
    """

    def __init__(self, env: Mapping[str, str], also_secret: Collection[str] = ()) -> None:
        self._patterns: list[tuple[str, re.Pattern[str]]] = []
        values = [secret for value in env.values() for secret in _secrets_inside(value)]
        for name, value in env.items():
            named_as_secret = _SECRET_NAME.search(name) and not _GATEWAY_NAME.fullmatch(name)
            if named_as_secret or name in also_secret:
                values.append(value)
        self.add(*values)

    def add(self, *values: str, even_plain: bool = False) -> None:
        """Mask `values` from here on.

        A plain word or a number is masked only with `even_plain`, since it may be anything.
        """
        wholes_and_parts = [text for value in values for text in (value, *_secrets_inside(value))]
        lines = {line.strip() for value in wholes_and_parts for line in value.splitlines()}
        lines |= {
            quote(line, safe="", errors="replace") for line in lines if line[:1] != "/"
        }  # in a URL
        # A short value could be a part of some longer word.
        patterns = dict(self._patterns) | {
            value: re.compile(re.escape(value) if len(value) > 11 else _whole_word(value))
            for value in lines
            if (len(value) > 3 if even_plain else not _ORDINARY.fullmatch(value))
            and not (value[0] == "/" and os.path.exists(value))
        }
        self._patterns = sorted(patterns.items(), key=lambda each: -len(each[0]))

    def __call__(self, text: str) -> str:
        """Return `text` masked."""
        for value, pattern in self._patterns:
            if value in text:
                text = pattern.sub(MASK, text)
        return _WELL_KNOWN.sub(_mask_well_known, text)


class PublishingRedactor(Redactor):
    """Masks all that may be a secret, for text that is shared. Lines keep their numbers.

    The secret values are those of this process's environment. `also_secret` names more variables.
    """

    def __init__(self, also_secret: Collection[str] = ()) -> None:
        super().__init__(os.environ, also_secret)

    def __call__(self, text: str, path: str = "") -> str:
        """Return `text` masked. `path` names the file that it comes from, if any."""
        text = _KEY_BLOCK.sub(lambda key: MASK + "\n" * key[0].count("\n"), text)
        text = super().__call__(without_credentials(text))
        text = _mask_assignments(text, path)
        return _SHELL_SECRET.sub(rf"\1{MASK}", text)


def mask_new_credentials(
    code: str,
    before: str,
    redact: Callable[[str], str],
    known: Iterable[str],
    passed: Iterable[str],
) -> str:
    """Mask the credentials that an agent has written into `code`, which was `before`.

    Agents hold keys, and must not put one into git. A credential is one of the `known` secrets, or
    a random-looking word that `redact` masks. `passed` names the variables that the user handed to
    the agent: `redact` masks them all, but those that are no secret may appear in code.
    """
    for secret in known:
        if secret not in before:
            code = code.replace(secret, MASK)
    if redact(code) == code:
        return code
    variables = ((name, os.environ.get(name, "")) for name in passed)
    harmless = [value for name, value in variables if value and not is_secret(name, value)]
    for word in set(_LONG_WORD.findall(code)) - set(_LONG_WORD.findall(before)):
        random_looking = re.search(r"\d", word) or len(word) >= 32
        if random_looking and not any(value in word for value in harmless):
            code = code.replace(word, masked) if (masked := redact(word)) != word else code
    return code


def secrets_in_reply(question: str, reply: str) -> list[str]:
    """Return the words of a user's reply that may be a secret. Paths and names in code are not."""
    expected = _ABOUT_CREDENTIALS.search(f"{question} {reply}")
    words = [word.strip(".,;()<>") for word in _REPLY_WORD.findall(_PLAIN_URL.sub(" ", reply))]
    shape = _LIKE_A_PASSWORD if expected else _LIKE_A_TOKEN
    found = [word for word in words if shape.search(word)]
    found += [word for word in words if expected and word == reply.strip()]
    found += [value.rstrip(".,;") for value in _NAMED_SECRET.findall(reply)]
    return [
        word for word in found if not _NAME_IN_CODE.fullmatch(word) and not os.path.exists(word)
    ]


def _mask_assignments(text: str, path: str) -> str:
    """Mask each value that is assigned to a secret's name, as in `db_password = "hunter2"`."""
    kept, done = [], 0
    for assignment in _ASSIGNED_NAME.finditer(text):
        name = assignment["name"].replace("-", "_")
        # A bare `key` is nearly always that of a sort or a mapping.
        if assignment.start() < done or name == "key" or not is_secret(name, ""):
            continue
        found = _assigned_value(text, assignment.end(), path)
        if found and not _VARIABLE_REFERENCE.fullmatch(found["value"]):
            kept.append(text[done : found.start("value")])
            done = found.end("value")
    return MASK.join([*kept, text[done:]])


def _assigned_value(text: str, at: int, path: str) -> re.Match[str] | None:
    """Match the literal value that follows a name, in the syntax of the file at `path`."""
    if not _SETTINGS_FILE.search(path):
        found = _QUOTED_VALUE.match(text, at)
        return None if found and _is_code_after_string(found) else found
    if _is_shell(text, at, path) and (word := _SHELL_VALUE.match(text, at)):
        # A lone variable is no secret, and a reviewer must see a command that is run.
        value = word["value"]
        is_code = _SHELL_VARIABLE.fullmatch(value) or value.lstrip('"').startswith(("$(", "`"))
        return word if _BARE_VALUE.match(word[0]) and not is_code else None
    return _BARE_VALUE.match(text, at)


def _is_shell(text: str, at: int, path: str) -> bool:
    """Tell whether a shell reads that place. In a Makefile it reads the lines after a tab."""
    if path.endswith("Makefile"):
        return text[max(0, at - 200) : at].rpartition("\n")[2].startswith("\t")
    return path.endswith((".sh", "Dockerfile"))


def _is_code_after_string(found: re.Match[str]) -> bool:
    """Tell whether the quote closes a string, as in `input("Password: ").strip()`."""
    at, value = found.start("quote"), found["value"]
    line_before = found.string[max(0, at - 200) : at].rpartition("\n")[2]
    is_open = line_before.count(found["quote"]) % 2 == 1
    return is_open and value[0] in ")]},.+% " and not _RANDOM_VALUE.match(value)


def _secrets_inside(value: str) -> list[str]:
    """Return the keys and passwords within a longer value, such as a database's address."""
    shapes = [shape["password"] or shape[0] for shape in _WELL_KNOWN.finditer(value)]
    return shapes + [password.strip("'") for password in _CONNECTION_PASSWORD.findall(value)]


def _whole_word(value: str) -> str:
    return rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"


def _mask_well_known(shape: re.Match[str]) -> str:
    if shape["password"]:
        return f"{shape.string[shape.start() : shape.start('password')]}{MASK}@"
    return MASK
