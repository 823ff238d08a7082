"""From `local:`'s argument to a GGUF file on this machine."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx2
import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import errors

from kapso.errors import InputError
from kapso.runtime.local.convert import QUANTISATION, check_convertible, convert

PREFERRED_QUANTISATIONS = ("Q4_K_M", "Q8_0")
SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")

Report = Callable[[str], None]


def find_weights(model: str, report: Report) -> Path:
    """`model` is a GGUF file, a folder or a repository; `:TEXT` picks one of several files."""
    source, _, wanted = (model, "", "") if Path(model).exists() else model.partition(":")
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        return _prepare(_files_in(path), wanted, lambda _: path, report)
    if source.startswith((".", "/", "~")) or source.endswith(".gguf"):
        raise InputError(f"{source} does not exist. Name a GGUF file, a folder or a repository.")
    report(f"fetching {source} from Hugging Face (only the first run downloads it)")
    try:
        return _prepare(_files_on_hub(source), wanted, lambda files: _fetch(source, files), report)
    except (
        errors.HfHubHTTPError,
        errors.HFValidationError,
        errors.LocalEntryNotFoundError,
        httpx2.HTTPError,
    ) as error:
        raise InputError(
            f"cannot get {source} from Hugging Face ({type(error).__name__}). Check the name and "
            "the network, set HF_TOKEN if the model is gated, or name another with --model."
        ) from None


def choose_gguf(files: Sequence[str], wanted: str) -> list[str]:
    """The file, or the shards in order, of one model. Empty if there are no GGUF files."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file:  # mmproj is a model's image encoder.
            models.setdefault(SHARD.sub("", file), []).append(file)
    for text in [wanted] if wanted else [*PREFERRED_QUANTISATIONS, ""]:
        if matches := [name for name in models if text.lower() in name.lower()]:
            name = min(matches, key=len)
            return [name] if name in files else models[name]
    if wanted:
        raise InputError(
            f"no GGUF file matches {wanted}. There are: {', '.join(models) or 'none'}."
        )
    return []


def _prepare(
    files: list[str], wanted: str, fetch: Callable[[list[str]], Path], report: Report
) -> Path:
    if shards := choose_gguf(files, wanted):
        return fetch(shards) / shards[0]
    tensors = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if not tensors:
        raise InputError("it holds no GGUF or safetensors files. Name a model that does.")
    small = [file for file in files if file in SMALL_FILES]
    check_convertible(fetch(small))
    return _converted(fetch(tensors), small + tensors, report)


def _converted(folder: Path, files: list[str], report: Report) -> Path:
    sources = [(folder / file).resolve() for file in sorted(files)]
    state = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sources]
    name = f"{hashlib.sha256(repr(state).encode()).hexdigest()[:16]}-{QUANTISATION.name}"
    target = hub.cached_assets_path("kapso", "models", "gguf") / f"{name}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            report("quantising the model (only the first run does)")
            convert(folder, partial := target.with_suffix(".partial"))
            partial.replace(target)
    return target


def _files_on_hub(repository: str) -> list[str]:
    try:
        return list(hub.list_repo_files(repository))
    except (errors.OfflineModeIsEnabled, errors.HfHubHTTPError, httpx2.TransportError):
        # With the hub out of reach this gives the cached copy, if there is one.
        return _files_in(Path(hub.snapshot_download(repository, allow_patterns=[])))


def _fetch(repository: str, files: list[str]) -> Path:
    return Path(hub.snapshot_download(repository, allow_patterns=files))


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
