"""The policy says what confined code may use on this machine, besides what a campaign names.

A command gets a home folder of its own, with links to the parts of the real one that it may use.
"""

import glob
import os
import pwd
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# Paths below are relative to the home folder, unless one of these variables moves them elsewhere.
_MOVED_BY = {
    ".cache": "XDG_CACHE_HOME", ".config": "XDG_CONFIG_HOME", ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME", ".cache/huggingface": "HF_HOME",
    ".cache/huggingface/hub": "HF_HUB_CACHE", ".cache/huggingface/datasets": "HF_DATASETS_CACHE",
    ".cache/huggingface/xet": "HF_XET_CACHE", ".cache/huggingface/token": "HF_TOKEN_PATH",
    ".cache/torch": "TORCH_HOME", "scikit_learn_data": "SCIKIT_LEARN_DATA",
    "nltk_data": "NLTK_DATA", ".cache/torch_extensions": "TORCH_EXTENSIONS_DIR",
    ".triton/cache": "TRITON_CACHE_DIR", ".nv/ComputeCache": "CUDA_CACHE_PATH",
    ".cache/ccache": "CCACHE_DIR", ".cache/go-build": "GOCACHE", "go": "GOPATH",
    ".cache/pip": "PIP_CACHE_DIR", ".cache/uv": "UV_CACHE_DIR", ".cargo": "CARGO_HOME",
    ".config/matplotlib": "MPLCONFIGDIR", ".rustup": "RUSTUP_HOME",
    ".gitconfig": "GIT_CONFIG_GLOBAL", ".cache/numba": "NUMBA_CACHE_DIR",
    ".cache/torchinductor": "TORCHINDUCTOR_CACHE_DIR",
}  # fmt: skip
# Downloads too large to repeat are shared with the user.
_DOWNLOADS = (".cache/huggingface/hub", ".cache/huggingface/datasets", ".cache/torch")
_DOWNLOADS_IF_PRESENT = ("scikit_learn_data", "nltk_data", ".keras/datasets", ".keras/models")
# The user's own tools would run or install what is in these, so confined code has its own set.
_BUILD_CACHES = (
    ".cache/pip", ".cache/uv", ".npm", ".cargo/registry", "go/pkg", ".cache/go-build",
    ".cache/ccache", ".cache/torch_extensions", ".cache/torchinductor", ".triton", ".nv",
    ".cache/matplotlib",
)  # fmt: skip
_TOOLCHAINS = (
    ".pyenv", ".rustup", ".cargo/bin", ".nvm", ".asdf", ".rbenv", ".sdkman", ".volta", ".ghcup",
    ".elan", ".opam", ".local/lib", ".local/share/uv/python", ".local/share/mise/installs",
    ".tool-versions",
)  # fmt: skip
_SETTINGS = (
    ".gitconfig", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".npmrc",
    ".condarc", ".cargo/config.toml",
)  # fmt: skip
_CREDENTIAL = re.compile(rb"token|passw|secret|_auth|authorization|://[^\s/]{1,999}@", re.I)
_PATH_VARIABLES = (
    "PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH", "PYENV_ROOT",
    "CUDA_HOME", "JAVA_HOME", "GOROOT", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
)  # fmt: skip
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "libexec", "include")
_HOME_SECRETS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials",
    ".pypirc", ".config/gcloud", ".config/gh", ".cargo/credentials.toml", ".cargo/credentials",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens",
    ".claude", ".claude.json", ".codex", ".gemini",
)  # fmt: skip
_SIGN_IN_VARIABLES = ("CLAUDE_CONFIG_DIR", "CLAUDE_SECURESTORAGE_CONFIG_DIR", "CODEX_HOME")
_SYSTEM_SECRETS = (
    "/etc/*shadow*", "/etc/sudoers*", "/etc/ssh/*_key", "/etc/ssl/private", "/etc/krb5.keytab",
    "/etc/kubernetes", "/etc/letsencrypt", "/run/secrets", "/run/credentials", "/run/user",
    "/var/lib/docker", "/var/backups", "/tmp/krb5cc_*", "/mnt/?/Users",
)  # fmt: skip
# All that a served solution may read, since whoever calls it may get to name a file.
_SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib*", "/proc", "/sys", "/dev", "/nix", "/System", "/Library",
)  # fmt: skip
_SYSTEM_PARTS = (
    "/etc/ld.so.*", "/etc/alternatives", "/etc/python*", "/etc/localtime", "/etc/timezone",
    "/etc/os-release", "/etc/mime.types", "/etc/*/mime.types", "/etc/fonts", "/etc/OpenCL",
    "/etc/ssl/cert*", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", "/etc/pki/ca-trust",
    "/etc/pki/tls/cert*", "/etc/crypto-policies", "/etc/resolv.conf", "/etc/hosts",
    "/etc/host.conf", "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/services", "/etc/protocols",
    "/opt/cuda*", "/opt/nvidia", "/opt/rocm*", "/opt/intel", "/opt/homebrew", "/private/var/db",
)  # fmt: skip
_DEVICES = (
    "/dev/null", "/dev/zero", "/dev/full", "/dev/*random", "/dev/tty", "/dev/ptmx", "/dev/pts",
    "/dev/shm", "/dev/nvidia*", "/dev/nvhost*", "/dev/nvmap", "/dev/dri", "/dev/kfd", "/dev/dxg",
    "/dev/accel*", "/dev/infiniband", "/dev/dtracehelper",
    # Sockets that look up the names of hosts and users.
    "/run/nscd/socket", "/var/lib/sss/pipes/nss", "/run/systemd/resolve/io.systemd.Resolve",
)  # fmt: skip


class Policy:
    """The paths that confined code may `write`, may `read` and must not see (`hide`).

    They are found from `env`, the user's environment. With `system_only`, everything is hidden but
    the operating system and the user's tools.
    """

    def __init__(
        self, env: Mapping[str, str], hidden: Iterable[Path], *, system_only: bool = False
    ) -> None:
        self._env = env
        if system_only:
            hidden = [*hidden, *set(Path("/").iterdir()) - set(_glob(_SYSTEM))]
        self.home = Path(env.get("HOME") or Path.home())
        self._private = {path.resolve() for path in (*hidden, *self._homes())}
        secrets = [*map(self._locate, _HOME_SECRETS), *_glob(_SYSTEM_SECRETS)]
        secrets += [Path(env[name]) for name in _SIGN_IN_VARIABLES if env.get(name)]
        self.hide = {path.resolve() for path in secrets if os.access(path, os.R_OK)}
        self.hide |= {*self._private, Path("/dev")}
        caches, tools = self._caches(), self._tools()
        self.write = {*caches.values(), *_glob(_DEVICES)}
        if _glob(["/dev/nvidiactl", "/dev/dxg"]):
            self.write.add(Path("/proc"))  # CUDA fails to start unless it can name its threads.
        self.read = {*tools.values(), *self._programs()}
        if system_only:
            self.read.update(_glob(_SYSTEM_PARTS))
        self._links = tools | caches

    def environment(self, env: Mapping[str, str], home: Path) -> dict[str, str]:
        """Return `env` changed so that a command finds its caches and settings in `home`."""
        gone = {*_MOVED_BY.values(), "XDG_RUNTIME_DIR"}
        kept = {name: value for name, value in env.items() if name not in gone}
        # Its default lies in the temporary folder, which would mean compiling anew in every run.
        inductor = home / ".cache/torchinductor"
        return kept | {"HOME": str(home), "TORCHINDUCTOR_CACHE_DIR": str(inductor)}

    def links(self, allowed: Iterable[Path]) -> dict[str, str]:
        """Return the links for a command's home folder, as targets by name.

        With them, `~/x` finds the caches, the tools and whatever of `allowed` lies in the real
        home.
        """
        links = {name: str(path) for name, path in self._links.items()}
        prefix = os.path.join(self.home, "")
        for path in map(str, allowed):
            if path.startswith(prefix) and os.path.exists(path):
                links[path.removeprefix(prefix)] = path
            elif prefix.startswith(os.path.join(path, "")):  # all of it, but caches stay writable
                names = set(os.listdir(prefix)) - {name.partition("/")[0] for name in self._links}
                links |= {name: prefix + name for name in names}
        # A link below another would be made in the real folder.
        folders = tuple(f"{name}/" for name in links)
        return {name: path for name, path in links.items() if not name.startswith(folders)}

    def _locate(self, name: str) -> Path:
        """Return where `name`, a path in the home folder, really is, given the user's variables."""
        if moved := self._env.get(_MOVED_BY.get(name, "")):
            return Path(os.path.abspath(os.path.expanduser(moved)))
        parent, _, last = name.rpartition("/")
        return (self._locate(parent) if parent else self.home) / last

    def _homes(self) -> list[Path]:
        homes = [self.home, *_glob(["/home", "/Users", "/root"])]
        with suppress(KeyError):  # Containers run users that have no entry.
            homes.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
        # Service accounts have homes such as / and /usr/sbin.
        return [home for home in homes if not Path("/usr/sbin").is_relative_to(home.resolve())]

    def _caches(self) -> dict[str, Path]:
        """Return the caches that confined code may write to, by name. Make the missing ones."""
        own = self._locate(".cache/kapso/confined")
        caches = {name: self._locate(name) for name in _DOWNLOADS}
        caches |= {name: own / name.lstrip(".").replace("/", "-") for name in _BUILD_CACHES}
        for path in caches.values():
            with suppress(OSError):  # With a read-only home, each run has its own.
                path.mkdir(parents=True, exist_ok=True)
        caches |= {name: self._locate(name) for name in _DOWNLOADS_IF_PRESENT}
        return {name: path for name, path in caches.items() if os.path.isdir(path)}

    def _tools(self) -> dict[str, Path]:
        """Return the user's toolchains, and those settings files that hold no credential."""
        tools = {name: self._locate(name) for name in _TOOLCHAINS}
        for name in _SETTINGS:
            if holds_no_credential(self._locate(name)):
                tools[name] = self._locate(name)
        return {name: path for name, path in tools.items() if os.path.exists(path)}

    def _programs(self) -> Iterator[Path]:
        """Yield what PATH and its like lead to in private folders, with their installations."""
        entries = os.pathsep.join(self._env.get(name, "") for name in _PATH_VARIABLES)
        for entry in map(Path, entries.split(os.pathsep)):
            if entry.is_absolute() and os.path.exists(entry) and self._is_private(entry):
                yield from self.installation(entry)
                for link in filter(os.path.islink, glob.glob(f"{glob.escape(str(entry))}/*")):
                    if os.path.isfile(link) and os.access(link, os.X_OK):
                        yield from self.installation(Path(link).resolve())

    def installation(self, path: Path) -> Iterator[Path]:
        """Yield `path`, and then the installation that it is a part of, if there is one."""
        yield path
        for folder in path.parents:
            if folder.resolve() in self._private or folder == self.home / ".local":
                return
            marked = any(os.path.exists(folder / mark) for mark in _INSTALLATION_MARKS)
            if folder.name == "node_modules" or (marked and os.path.isdir(folder / "bin")):
                yield folder
                return

    def _is_private(self, path: Path) -> bool:
        return not self._private.isdisjoint([*path.parents, *path.resolve().parents])


def _glob(patterns: Iterable[str]) -> list[Path]:
    return [Path(match) for pattern in patterns for match in glob.glob(pattern)]


def named_paths(command: str) -> list[Path]:
    """Return what a user's command names by absolute path, and the code beside any script.

    A script's whole folder is not included, since it may hold secrets or be the home folder.
    """
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    named = []
    # A here-document can hold quotes that a shell accepts and shlex does not.
    with suppress(ValueError):
        for word in words:
            path = word if word[:1] in "/~$" else word.partition("=")[2]
            named.append(os.path.expanduser(re.sub(r"^\$\{?HOME\b\}?", "~", path)))
    paths = [Path(name) for name in named if os.path.isabs(name) and os.path.exists(name)]
    scripts = [path for path in paths if path.suffix in (".py", ".sh", ".js")]
    beside = [file for path in scripts for file in path.parent.glob(f"*{path.suffix}")]
    too_wide = {Path.home(), *Path.home().parents, Path("/tmp"), Path("/etc"), Path("/proc")}
    return [path for path in dict.fromkeys([*paths, *beside]) if path.resolve() not in too_wide]


def holds_no_credential(settings: Path) -> bool:
    """Say whether a settings file can be read, and has nothing that looks like a credential."""
    try:
        return not _CREDENTIAL.search(settings.read_bytes())
    except OSError:
        return False
