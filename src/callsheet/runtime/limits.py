"""How much one `run` or `resume` may use."""

from dataclasses import dataclass

from callsheet.errors import UsageError
from callsheet.messages import Reply

_LEAST = {"turns": 1, "calls": 0, "tokens": 1, "result_chars": 100, "concurrency": 1}


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Reaching one of the first four stops the run, which can then be resumed. `None` lifts one.

    Attributes:
        turns: Model requests.
        calls: Tool calls. Those past the limit are answered as skipped.
        tokens: Input and output tokens, checked before each request.
        seconds: Wall time. Calls that are running then are interrupted.
        result_chars: The most of one result that the model is sent at once.
        concurrency: Tools running at once.
        last_answer: At a limit other than `seconds`, make one more request with tools off, so
            that `Run.text` holds the model's best answer.
    """

    turns: int | None = 20
    calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    result_chars: int = 20_000
    concurrency: int = 32
    last_answer: bool = False

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is None and name in ("turns", "calls", "tokens"):
                continue
            if not isinstance(value, int) or value < least:
                raise UsageError(f"Limits({name}={value!r}): give a whole number from {least} up.")
        if self.seconds is not None and not (
            isinstance(self.seconds, int | float) and self.seconds > 0
        ):
            raise UsageError(f"Limits(seconds={self.seconds!r}): give a number above 0, or None.")


@dataclass(slots=True)
class Budget:
    """What has been used of some `Limits`. Calls and tokens count towards `outer` too."""

    limits: Limits
    outer: "Budget | None" = None
    turns: int = 0
    calls: int = 0
    tokens: int = 0

    def spend(self, reply: Reply, *, turns: int = 1) -> None:
        self.turns += turns
        self.calls += len(reply.calls)
        self.tokens += reply.usage.total
        if self.outer:
            self.outer.spend(reply, turns=0)

    def exhausted(self) -> str | None:
        """Why no further request may be made, if none may."""
        if self.limits.turns is not None and self.turns >= self.limits.turns:
            return f"reached the limit of {self.limits.turns} turns"
        return self.too_many(calls=0) or self._out_of_tokens()

    def too_many(self, *, calls: int) -> str | None:
        """Why so many more calls may not be made, if they may not."""
        if self.limits.calls is not None and self.calls + calls > self.limits.calls:
            return f"reached the limit of {self.limits.calls} calls"
        return self.outer.too_many(calls=calls) if self.outer else None

    def _out_of_tokens(self) -> str | None:
        if self.limits.tokens is not None and self.tokens >= self.limits.tokens:
            return f"reached the limit of {self.limits.tokens} tokens"
        return self.outer._out_of_tokens() if self.outer else None
