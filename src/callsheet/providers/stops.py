"""What a server's reason for ending a reply means.

Gateways pass on the reasons of whichever provider is behind them, so the protocols share one table.
"""

from callsheet.messages import Stop
from callsheet.providers.errors import ProviderError

_REASONS: dict[Stop, str] = {
    "end": (
        "stop end_turn stop_sequence eos eos_token end complete completed finished "
        "tool_calls tool_call tool_use function_call"
    ),
    "length": (
        "length model_length max_length max_tokens max_output_tokens "
        "model_context_window_exceeded context_length_exceeded"
    ),
    "refusal": (
        "refusal content_filter content_filtered guardrail_intervened sensitive safety "
        "recitation blocklist prohibited_content spii"
    ),
    "pause": "pause_turn compaction",
    "invalid": "schema_enforcement_failed malformed_function_call unexpected_tool_call",
}
STOPS: dict[str, Stop] = {
    reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()
}

PROMISES_CALLS = ("tool_calls", "tool_call", "tool_use", "function_call")
WITHOUT_CALLS = ("refusal", "invalid")


def stop_for(reason: str) -> Stop:
    """The meaning of a reason. Any that is not known is taken for an aborted reply."""
    if stop := STOPS.get(reason.lower()):
        return stop
    raise aborted(f"its finish reason is {reason!r}")


def aborted(evidence: str) -> ProviderError:
    """The error for a reply that the server gave up on. Another attempt may well succeed."""
    return ProviderError(f"The server did not finish the reply: {evidence}", retryable=True)
