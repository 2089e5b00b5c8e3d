"""Exit codes, and the errors that a command reports without a traceback."""

from dataclasses import asdict, dataclass
from enum import IntEnum

from callsheet.errors import CallsheetError, UsageError
from callsheet.providers.errors import ProviderError
from callsheet.text import JsonObject


class Exit(IntEnum):
    """The exit codes. A run's final status maps to the member of the same name."""

    DONE = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    STOPPED = 4
    INTERRUPTED = 130


EXPECTED_ERRORS = (CallsheetError, KeyboardInterrupt)


@dataclass(frozen=True, slots=True)
class Failure:
    """An expected error, reduced to what the user or a `--json` reader is told."""

    kind: str
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Classify one of `EXPECTED_ERRORS`."""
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
        """The object that `--json` prints."""
        return {"status": "failed", "error": asdict(self)}

    @property
    def exit(self) -> Exit:
        """The exit code for this kind of failure."""
        return {"usage": Exit.USAGE, "interrupted": Exit.INTERRUPTED}.get(self.kind, Exit.FAILED)
