"""The lock file."""

import json
from pathlib import Path

from pydantic import ValidationError

from callsheet.errors import UsageError
from callsheet.json_files import JsonFile
from callsheet.tools.wording import place, quote
from callsheet.workbench.lock.entries import Entry
from callsheet.workbench.schemas import sound_schema

FORMAT = 1
_RESTORE = "Restore the file from version control."


def read_lock(path: Path) -> dict[str, Entry]:
    file = JsonFile(path)
    match file.values:
        case [{"callsheet_lock": int(number)} as document] if number > FORMAT:
            raise file.fault(document, f"format {number} needs a newer callsheet. Upgrade it.")
        case [{"callsheet_lock": 1, "tools": dict(tools)}]:
            return {name: _entry(name, fields, file) for name, fields in tools.items()}
    raise file.fault(None, "this is not a lock file. Name another with --file, or remove it.")


def write_lock(path: Path, entries: dict[str, Entry]) -> None:
    """The old file stays whole until the new one is."""
    tools = {name: entry.model_dump(exclude_defaults=True) for name, entry in entries.items()}
    text = json.dumps({"callsheet_lock": FORMAT, "tools": tools}, indent=2, ensure_ascii=False)
    target = path.resolve()
    draft = target.with_name(f"{target.name}.tmp")
    try:
        draft.write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace", newline="\n")
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


def _entry(name: str, fields: object, file: JsonFile) -> Entry:
    try:
        entry = Entry.model_validate(fields)
        sound_schema(entry.parameters)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{place([name, *first['loc']])}: {first['msg']}"
        raise file.fault(fields, f"{cause}. {_RESTORE}") from None
    except UsageError as fault:
        raise file.fault(
            fields, f"{quote(name)} has a faulty schema: {fault}. {_RESTORE}"
        ) from None
    return entry
