"""This module finds the GGUF file for a `local:` model, and downloads or converts it if need be."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from json import JSONDecodeError
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from kapso.errors import InputError
from kapso.files import locked, replacing
from kapso.models.embedded.convert import QUANTISATION, check_convertible, convert

PREFERRED_QUANTISATIONS = ("Q4_K_M", "Q8_0")
SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
HUB_SECONDS = 10
SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")

# A proxy that blocks the hub may answer with a page of its own, which is no JSON.
_OUT_OF_REACH = (errors.OfflineModeIsEnabled, httpx2.HTTPError, JSONDecodeError)

OnStatus = Callable[[str], None]


def find_weights(model: str, report: OnStatus) -> Path:
    """Return the GGUF file for `model`, which names a file, a folder or a repository.

    A suffix `:TEXT` picks one of several files. `report` is told of each slow step.
    """
    source, wanted = _source(model)
    if isinstance(source, Path):
        if source.is_file():
            return source
        return _prepare(_files_in(source), wanted, lambda _: source, report)
    report(f"fetching {source} from Hugging Face (only the first run downloads it)")
    with _explained(source):
        return _prepare(_files_on_hub(source), wanted, lambda files: _fetch(source, files), report)


def check_obtainable(model: str) -> None:
    """Raise `InputError` unless the weights are on this machine, or their download would begin."""
    source, wanted = _source(model)
    if isinstance(source, Path):
        return
    with suppress(InputError, errors.LocalEntryNotFoundError, errors.HFValidationError):
        _weights_among(_files_cached(source), wanted)
        return
    with _explained(source):
        # Large files come from other hosts than the list does, and a firewall may block only those.
        url = hub.hf_hub_url(source, _weights_among(_files_listed(source), wanted)[0])
        headers = {**build_hf_headers(), "Range": "bytes=0-0"}
        with hub.get_session().stream("GET", url, headers=headers, timeout=HUB_SECONDS) as reply:
            reply.raise_for_status()


def _source(model: str) -> tuple[Path | str, str]:
    """Return the path or the repository that `model` names, and the text that picks a file."""
    source, _, wanted = (model, "", "") if Path(model).exists() else model.partition(":")
    if (path := Path(os.path.expanduser(source))).exists():
        return path, wanted
    if source.startswith((".", "/", "~")) or source.endswith(".gguf"):
        raise InputError(f"{source} does not exist. Name a GGUF file, a folder or a repository.")
    return source, wanted


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    """Turn a failure to reach `repository` into an `InputError` with advice."""
    try:
        yield
    except (*_OUT_OF_REACH, errors.HFValidationError, errors.LocalEntryNotFoundError) as error:
        raise InputError(
            f"cannot get {repository} from Hugging Face ({type(error).__name__}). Check the name "
            "and the network, set HF_TOKEN if the model is gated, or name another with --model."
        ) from None


def choose_gguf(files: Sequence[str], wanted: str) -> list[str]:
    """Return the file, or the shards in order, of one model. Return none if there is no GGUF."""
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


def _weights_among(files: list[str], wanted: str) -> list[str]:
    tensors = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    if weights := choose_gguf(files, wanted) or tensors:
        return weights
    raise InputError("it holds no GGUF or safetensors files. Name a model that does.")


def _prepare(
    files: list[str], wanted: str, fetch: Callable[[list[str]], Path], report: OnStatus
) -> Path:
    """Fetch the weights among `files`, and return a GGUF file, converted if there is none."""
    weights = _weights_among(files, wanted)
    if weights[0].endswith(".gguf"):
        return fetch(weights) / weights[0]
    small = [file for file in files if file in SMALL_FILES]
    check_convertible(fetch(small))
    return _converted(fetch(weights), small + weights, report)


def _converted(folder: Path, files: list[str], report: OnStatus) -> Path:
    """Return the GGUF conversion of `files`, which is made once and then cached."""
    sources = [(folder / file).resolve() for file in sorted(files)]
    state = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sources]
    name = f"{hashlib.sha256(repr(state).encode()).hexdigest()[:16]}-{QUANTISATION.name}"
    target = hub.cached_assets_path("kapso", "models", "gguf") / f"{name}.gguf"
    with locked(target.with_suffix(".lock")):
        if not target.exists():
            report("quantising the model (only the first run does)")
            with replacing(target, sole_writer=True) as draft:
                convert(folder, draft)
    return target


def _files_on_hub(repository: str) -> list[str]:
    try:
        return _files_listed(repository)
    except _OUT_OF_REACH:
        return _files_cached(repository)


def _files_listed(repository: str) -> list[str]:
    return [
        file.rfilename for file in hub.model_info(repository, timeout=HUB_SECONDS).siblings or ()
    ]


def _files_cached(repository: str) -> list[str]:
    folder = hub.snapshot_download(repository, allow_patterns=[], local_files_only=True)
    return _files_in(Path(folder))


def _fetch(repository: str, files: list[str]) -> Path:
    return Path(hub.snapshot_download(repository, allow_patterns=files))


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
