"""Which environment variables are secret, and keeping secrets out of text."""

import os
import re
from collections.abc import Collection, Iterator, Mapping

from kapso.config import VARIABLE, Config

MASK = "[redacted]"

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|COOKIE|WEBHOOK)(_|\d*$)"
    r"|(^|_)(KEYS|PASS|AUTH|AUTHORIZATION|BEARER|CREDS|DSN|JWT|PAT|HEADERS)(_|$)"
    r"|_PWD$|CONNECTION_STRING|^(OP|BW)_SESSION",
    re.IGNORECASE,
)
# No secrets themselves, but ways to them. Git's numbered settings only work as a whole.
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
_SHAPE = re.compile(f"{_URL_PASSWORD}|{_KEY}|{_PRIVATE_KEY}", re.ASCII)
# In a variable only, as in PostgreSQL's "host=db password=x". In code it is an ordinary keyword.
_SETTING = re.compile(r"""(?:^|[\s;?&])(?:password|pwd) ?= ?('[^']+'|[^\s;&]+)""", re.IGNORECASE)
_ENGINES_OWN = ("GITHUB_TOKEN", "GH_TOKEN", "RAY_AUTH_TOKEN")
_PROVIDERS = ("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")
_ORDINARY = re.compile(r".{0,5}|[A-Za-z]{1,12}|[-+\d.,eE]{1,23}")


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _GATEWAY_NAME.fullmatch(name) or _held_in(value))


def engine_secrets(config: Config) -> dict[str, str]:
    """The variables for services that only the engine talks to: no agent gets them unasked.

    Paths and the agents' own keys are not among them.
    """
    settings = config.model_dump_json(include={"tools", "knowledge", "research"})
    names = {*VARIABLE.findall(settings), *_ENGINES_OWN} - set(config.sandbox.pass_env)
    values = {name: os.environ.get(name, "") for name in names if not name.startswith(_PROVIDERS)}
    return {name: value for name, value in values.items() if value and not value.startswith("/")}


def without_credentials(text: str) -> str:
    """Remove the `user:password@` or `token@` from each web address in `text`."""
    return re.sub(r"(https?://)[^/@\s]+@", r"\1", text)


class Redactor:
    """Masks the secret values of an environment, and anything shaped like a well-known key."""

    def __init__(self, env: Mapping[str, str], also_secret: Collection[str] = ()) -> None:
        self._patterns: list[tuple[str, re.Pattern[str]]] = []
        self.add(*_secret_values(env, also_secret))

    def add(self, *values: str, even_plain: bool = False) -> None:
        """A plain word or a number is masked only with `even_plain`, since it may be anything."""
        wholes_and_parts = [text for value in values for text in (value, *_held_in(value))]
        lines = {line.strip() for value in wholes_and_parts for line in value.splitlines()}
        # A short value could be a part of some longer word.
        patterns = dict(self._patterns) | {
            value: re.compile(re.escape(value) if len(value) > 11 else _whole_word(value))
            for value in lines
            if (len(value) > 3 if even_plain else not _ORDINARY.fullmatch(value))
            and not (value[0] == "/" and os.path.exists(value))
        }
        self._patterns = sorted(patterns.items(), key=lambda each: -len(each[0]))

    def __call__(self, text: str) -> str:
        for value, pattern in self._patterns:
            if value in text:
                text = pattern.sub(MASK, text)
        return _SHAPE.sub(_mask, text)


def _secret_values(env: Mapping[str, str], also_secret: Collection[str]) -> Iterator[str]:
    for name, value in env.items():
        if name in also_secret or (_SECRET_NAME.search(name) and not _GATEWAY_NAME.fullmatch(name)):
            yield value
        yield from _held_in(value)


def _held_in(value: str) -> list[str]:
    shapes = [shape["password"] or shape[0] for shape in _SHAPE.finditer(value)]
    return shapes + [password.strip("'") for password in _SETTING.findall(value)]


def _whole_word(value: str) -> str:
    return rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"


def _mask(shape: re.Match[str]) -> str:
    if shape["password"]:
        return f"{shape.string[shape.start() : shape.start('password')]}{MASK}@"
    return MASK
