"""How a command ends."""

from dataclasses import asdict, dataclass
from enum import IntEnum

from callsheet.errors import CallsheetError, UsageError
from callsheet.providers.errors import ProviderError
from callsheet.text import JsonObject


class Exit(IntEnum):
    """The exit codes. Each status that a run can end with has one of the same name."""

    DONE = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    STOPPED = 4
    INTERRUPTED = 130


EXPECTED = (CallsheetError, KeyboardInterrupt)


@dataclass(frozen=True, slots=True)
class Failure:
    """An error that is reported as a message, never as a traceback."""

    kind: str
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        match error:
            case KeyboardInterrupt():
                return cls("interrupted", "Interrupted.")
            case UsageError():
                return cls("usage", str(error))
            case ProviderError():
                return cls(error.kind, str(error))
        return cls("other", str(error))

    @property
    def document(self) -> JsonObject:
        return {"status": "failed", "error": asdict(self)}

    @property
    def exit(self) -> Exit:
        return {"usage": Exit.USAGE, "interrupted": Exit.INTERRUPTED}.get(self.kind, Exit.FAILED)
