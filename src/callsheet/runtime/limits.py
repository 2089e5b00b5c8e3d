"""How much one `run` or `resume` may use."""

from dataclasses import dataclass
from decimal import Decimal

from callsheet.errors import UsageError
from callsheet.messages import Reply
from callsheet.prices import cost

_LEAST = {"turns": 1, "calls": 0, "tokens": 1, "result_chars": 100, "concurrency": 1}


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Reaching one of the first five stops the run, which can then be resumed. `None` lifts one.

    Attributes:
        turns: Model requests.
        calls: Tool calls. Those past the limit are answered as skipped.
        tokens: Input and output tokens, checked before each request.
        seconds: Wall time. Calls that are running then are interrupted.
        cost: US dollars, by list prices, checked before each request. It needs the `prices` extra,
            and a model whose price is known.
        result_chars: The most of one result that the model is sent at once.
        concurrency: Tools running at once.
        last_answer: At a limit other than `seconds`, make one more request with tools off, so
            that `Run.text` holds the model's best answer.
    """

    turns: int | None = 20
    calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    cost: float | Decimal | None = None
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
        for name, kinds in (("seconds", (int, float)), ("cost", (int, float, Decimal))):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kinds) and float(value) > 0):
                raise UsageError(f"Limits({name}={value!r}): give a number above 0, or None.")


@dataclass(slots=True)
class Budget:
    """What has been used of some `Limits`. All but turns count towards `outer` too."""

    limits: Limits
    outer: "Budget | None" = None
    turns: int = 0
    calls: int = 0
    tokens: int = 0
    dollars: Decimal = Decimal(0)
    earlier_seconds: float = 0.0  # used before this caller took the run up

    @property
    def seconds_left(self) -> float | None:
        return self.limits.seconds and self.limits.seconds - self.earlier_seconds

    def check_priced(self, model: str) -> None:
        """Raise before a request if its cost has to be counted, and cannot be."""
        provider, _, name = model.partition(":")
        # An Azure deployment can have any name, so only its reply tells which model it is.
        if self.limits.cost is not None and provider != "azure":
            _price_of(Reply(model=name, origin=provider))
        elif self.outer:
            self.outer.check_priced(model)

    def spend(self, reply: Reply, *, turns: int = 1) -> None:
        self.turns += turns
        self.calls += len(reply.calls)
        self.tokens += reply.usage.total
        if self.limits.cost is not None and reply.usage.total:
            self.dollars += _price_of(reply)
        if self.outer:
            self.outer.spend(reply, turns=0)

    def exhausted(self) -> str | None:
        """Why no further request may be made, if none may."""
        if self.limits.turns is not None and self.turns >= self.limits.turns:
            return f"reached the limit of {self.limits.turns} turns"
        return self.too_many(calls=0) or self._overspent()

    def too_many(self, *, calls: int) -> str | None:
        """Why so many more calls may not be made, if they may not."""
        if self.limits.calls is not None and self.calls + calls > self.limits.calls:
            return f"reached the limit of {self.limits.calls} calls"
        return self.outer.too_many(calls=calls) if self.outer else None

    def _overspent(self) -> str | None:
        if self.limits.tokens is not None and self.tokens >= self.limits.tokens:
            return f"reached the limit of {self.limits.tokens} tokens"
        if self.limits.cost is not None and self.dollars >= self.limits.cost:
            return f"reached the limit of ${self.limits.cost:g}"
        return self.outer._overspent() if self.outer else None


def _price_of(reply: Reply) -> Decimal:
    if (dollars := cost([reply])) is None:
        raise UsageError(
            f"Limits(cost=) cannot be kept, as the price of {reply.model or reply.origin!r} is not "
            "known. Limit `tokens` instead, or upgrade genai-prices."
        )
    return dollars
