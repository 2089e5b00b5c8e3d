"""The cache of converted models. Each is converted once, and appears atomically."""

import os
import re
import shutil
from pathlib import Path

from filelock import FileLock
from jinja2 import TemplateError
from safetensors import SafetensorError

from callsheet.cache_folder import cache_folder
from callsheet.errors import UsageError
from callsheet.providers.errors import ProviderError
from callsheet.providers.local.checkpoint import Architecture, Unsupported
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
    settings = _fetch(source, _SETTINGS)
    # Refuse a model that will not work before gigabytes of it are downloaded.
    tokenizer = Tokenizer(settings, Architecture.read(settings).vocabulary)
    tokenizer.encode([Turn("system", ""), Turn("user", "")])
    for name in _SETTINGS:
        if (settings / name).exists():
            shutil.copyfile(settings / name, draft / name)
    convert(_fetch(source, [_WEIGHTS]), draft)
    for path in draft.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _fetch(source: str, patterns: list[str]) -> Path:
    """A folder that holds the source's files of these patterns."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(source, allow_patterns=patterns))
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
