"""The cache of converted models. Each is converted once, and appears atomically."""

import fnmatch
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from jinja2 import TemplateError
from safetensors import SafetensorError

from callsheet.cache_folder import cache_folder
from callsheet.errors import UsageError
from callsheet.providers.errors import ProviderError
from callsheet.providers.local.checkpoint import Architecture, Unsupported, read_json
from callsheet.providers.local.convert import convert
from callsheet.providers.local.prompt import Turn
from callsheet.providers.local.tokenizer import Tokenizer
from callsheet.text import digest

_FORMAT = 1  # increase it when earlier conversions become unusable
_SETTINGS = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
]
_WEIGHTS = "model*.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def location(source: str) -> Path:
    """Where the conversion of a repository or folder is kept. A changed folder gets a new one."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        folder = folder.resolve()
        files = [file for pattern in [*_SETTINGS, _WEIGHTS] for file in folder.glob(pattern)]
        stamps = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
        identity = digest(_FORMAT, str(folder), stamps)
    elif _REPOSITORY.fullmatch(source):
        identity = digest(_FORMAT, source)
    else:
        raise UsageError(
            f"{source!r} is neither a folder nor a Hugging Face repository. "
            "Write local:OWNER/NAME or local:PATH."
        )
    return cache_folder() / "models" / f"{folder.name}-{identity[:12]}"


def prepare(source: str) -> Path:
    """The folder of the converted model, which is downloaded and converted if need be."""
    target = location(source)
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():
                _build(source, target)
    except OSError as error:
        raise UsageError(
            f"Cannot convert {source} into {target.parent}: {error}. "
            "Set CALLSHEET_CACHE to a writable folder with room for the model."
        ) from error
    return target


def _build(source: str, target: Path) -> None:
    draft = Path(f"{target}.partial")  # we hold the lock, so any such folder is a leftover
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        _fill(draft, source)
        draft.rename(target)
    except (Unsupported, FileNotFoundError, ValueError, SafetensorError, TemplateError) as error:
        raise _unusable(source, str(error)) from error
    except KeyError as error:
        raise _unusable(source, f"its settings lack {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _fill(draft: Path, source: str) -> None:
    folder = Path(source).expanduser()
    if is_repository := not folder.is_dir():
        folder = _download_settings(source)
    # Refuse a model that will not work before gigabytes of it are downloaded.
    tokenizer = Tokenizer(folder, Architecture.read(folder).vocabulary)
    tokenizer.encode([Turn("system", ""), Turn("user", "")])
    for name in _SETTINGS:
        if (folder / name).exists():
            shutil.copyfile(folder / name, draft / name)
    if is_repository:
        _download_weights(source, folder)
    convert(folder, draft)
    for path in draft.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _download_settings(repository: str) -> Path:
    """The snapshot's folder, which is named after its commit."""
    from huggingface_hub import snapshot_download

    with _downloading(repository):
        return Path(snapshot_download(repository, allow_patterns=[*_SETTINGS, _SHARD_INDEX]))


def _download_weights(repository: str, snapshot: Path) -> None:
    """Add the weights to the snapshot, on this thread.

    `snapshot_download` uses threads that Python joins at exit, so Ctrl-C would wait for gigabytes.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    index = snapshot / _SHARD_INDEX
    names = read_json(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
    # A file that the repository lacks is reported by the conversion, as it is for a folder.
    with _downloading(repository), suppress(RemoteEntryNotFoundError):
        for name in fnmatch.filter(sorted(set(names)), _WEIGHTS):
            hf_hub_download(repository, name, revision=snapshot.name)


@contextmanager
def _downloading(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
        raise ProviderError(
            f"Cannot download {source} from Hugging Face: {error}\n"
            "Check the name, the connection and the free disk space, or use local:PATH.",
            kind="connection",
        ) from error


def _unusable(source: str, reason: str) -> UsageError:
    return UsageError(
        f"Cannot use {source}: {reason}. The embedded engine runs Llama-architecture chat models "
        "in safetensors files. Serve any other with Ollama, llama.cpp or vLLM."
    )
