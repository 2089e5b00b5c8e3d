"""A chat as tokens, in the model's own template."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment
from llguidance import LLTokenizer

from callsheet.providers.local.checkpoint import Unsupported, read_json
from callsheet.providers.local.prompt import Turn
from callsheet.text import JsonObject, clean_text

_SLOT = re.compile("\x00([0-9]+)\x00")


class Tokenizer:
    """Encodes a chat so that only the template can produce special tokens.

    If a message spells one out, it is encoded as plain text, so a result cannot forge a turn.
    """

    def __init__(self, folder: Path, size: int) -> None:
        settings = read_json(folder / "tokenizer_config.json")
        definition = read_json(folder / "tokenizer.json")
        self._names = {key: _spelling(settings.get(key)) for key in ("bos_token", "eos_token")}
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._template = environment.from_string(_template_source(folder, settings))
        ends = _end_tokens(folder, definition, self._names["eos_token"])
        self.vocabulary = LLTokenizer(json.dumps(definition), n_vocab=size, eos_token=ends)
        # llguidance finds added tokens in text even with `parse_special` off.
        plain = json.dumps(definition | {"added_tokens": []})
        self._plain = LLTokenizer(plain, eos_token=0, slices=[])

    def encode(self, turns: Sequence[Turn], opening: str = "") -> list[int]:
        """The turns, then the start of the assistant's next one, which begins with `opening`."""
        frame = self._template.render(
            messages=[{"role": turn.role, "content": f"\0{n}\0"} for n, turn in enumerate(turns)],
            add_generation_prompt=True,
            raise_exception=_refuse,
            **self._names,
        )
        first, *pieces = _SLOT.split(frame)
        if pieces[::2] != [str(n) for n in range(len(turns))]:
            raise Unsupported("its chat template drops or repeats messages")
        tokens = self.vocabulary.tokenize_str(first, parse_special=True)
        for turn, markup in zip(turns, pieces[1::2], strict=True):
            tokens += self._plain.tokenize_str(clean_text(turn.text))
            tokens += self.vocabulary.tokenize_str(markup, parse_special=True)
        return tokens + self._plain.tokenize_str(opening)


def _refuse(reason: str) -> NoReturn:
    raise Unsupported(f"its chat template says: {reason}")


def _spelling(token: str | JsonObject | None) -> str:
    return token["content"] if isinstance(token, dict) else token or ""


def _template_source(folder: Path, settings: JsonObject) -> str:
    file = folder / "chat_template.jinja"
    source = file.read_text("utf-8") if file.exists() else settings.get("chat_template")
    if not isinstance(source, str):
        raise Unsupported("it does not have a single chat template")
    return source


def _end_tokens(folder: Path, definition: JsonObject, spelling: str) -> list[int]:
    """Every token that ends a turn. Models list them in any of three files."""
    ends = {token["id"] for token in definition["added_tokens"] if token["content"] == spelling}
    for file in (folder / "config.json", folder / "generation_config.json"):
        if file.exists() and (listed := read_json(file).get("eos_token_id")) is not None:
            ends.update(listed if isinstance(listed, list) else [listed])
    if not ends:
        raise Unsupported("it names no end-of-turn token")
    return sorted(ends)
