"""OpenTelemetry spans and metrics, under the conventions for generative AI."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any, TypeAlias

from opentelemetry import metrics, trace

from callsheet.messages import Message, Prompt, Reply, Usage
from callsheet.runtime.calls.job import Job
from callsheet.runtime.session import Session
from callsheet.text import JsonObject
from callsheet.tools.results import as_text

Attributes: TypeAlias = dict[str, Any]

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CONTENT_CHARS = 20_000
_SHORTEST_CUT = 32  # which leaves ids and the types of parts whole
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-messages": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}

_FINISH_REASONS = {"end": "stop", "refusal": "content_filter", "invalid": "error"}
_TOKEN_BUCKETS = [4**n for n in range(14)]

_tracer = trace.get_tracer("callsheet")
_meter = metrics.get_meter("callsheet")


def _seconds(name: str, shortest: float = 0.01) -> metrics.Histogram:
    buckets = [shortest * 2**n for n in range(14)]
    return _meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=buckets)


def _tokens(name: str) -> metrics.Histogram:
    return _meter.create_histogram(
        name, "{token}", explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS
    )


# The two metrics with "client.operation" and "client.token" in their names are from earlier
# versions of the conventions. Dashboards still read them.
_durations = {
    "invoke_agent": [_seconds("gen_ai.invoke_agent.duration", 0.1)],
    "execute_tool": [_seconds("gen_ai.execute_tool.duration")],
    "chat": [
        _seconds("gen_ai.client.inference.duration"),
        _seconds("gen_ai.client.operation.duration"),
    ],
}
_tokens_by_type = _tokens("gen_ai.client.token.usage")
_tokens_per_request = {
    side: _tokens(f"gen_ai.client.inference.operation.{side}_tokens")
    for side in ("input", "output")
}
# Each count's name in the conventions, and its field of `Usage`.
_COUNTS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read.input_tokens": "cached",
    "cache_write.input_tokens": "cache_write",
    "reasoning.output_tokens": "reasoning",
}
_token_counters = {
    field: _meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
    for name, field in _COUNTS.items()
}


@contextmanager
def run(session: Session) -> Iterator[None]:
    with _operation("invoke_agent", "", {}, session) as span, _current(span):
        yield
        if ended := session.state.ended:
            span.set_attribute("callsheet.run.status", ended.status)


@contextmanager
def request(session: Session, model: str) -> Iterator[Callable[[Reply], None]]:
    """It is never the current span, or calls that start mid-stream would nest under it."""
    provider, _, name = model.partition(":")
    labels = {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": name or provider,
    }

    def replied(reply: Reply) -> None:
        span.set_attributes(_reply_attributes(reply))
        _count_tokens(reply.usage, labels)
        if _captures_content(span):
            output = _message(reply) | {"finish_reason": _finish_reason(reply)}
            span.set_attribute("gen_ai.output.messages", _content(session, [output]))

    with _operation("chat", name or provider, labels, session, trace.SpanKind.CLIENT) as span:
        if _captures_content(span):  # earlier messages are in earlier spans
            newest = [_message(session.state.messages[-1])]
            span.set_attribute("gen_ai.input.messages", _content(session, newest))
        yield replied


@contextmanager
def call(job: Job) -> Iterator[None]:
    # A name that the model invented would give the metrics a series of its own.
    labels = {"gen_ai.tool.name": job.name if job.tool else "unknown"}
    session, name = job.session, labels["gen_ai.tool.name"]
    with _operation("execute_tool", name, labels, session) as span, _current(span):
        span.set_attributes({"gen_ai.tool.call.id": job.id, "gen_ai.tool.type": "function"})
        yield
        end = job.end
        span.set_attribute("callsheet.call.outcome", end.outcome if end else "waiting")
        if end and end.outcome != "ok":
            labels["error.type"] = end.failure or end.outcome
        if end and _captures_content(span):
            arguments = job.arguments.json if job.arguments else job.call.arguments
            span.set_attribute("gen_ai.tool.call.arguments", _content(session, arguments))
            is_long_json = end.is_json and len(end.text) > _CONTENT_CHARS
            result = _fitted(json.loads(end.text)) if is_long_json else end.text[:_CONTENT_CHARS]
            span.set_attribute("gen_ai.tool.call.result", result)


@contextmanager
def _operation(
    operation: str,
    subject: str,
    labels: Attributes,
    session: Session,
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
) -> Iterator[trace.Span]:
    """A span and its duration. Both get `labels` as they are at the end."""
    labels["gen_ai.operation.name"] = operation
    attributes = labels | {"gen_ai.conversation.id": session.run_id}
    span = _tracer.start_span(f"{operation} {subject}".strip(), kind=kind, attributes=attributes)
    began = time.monotonic()
    try:
        yield span
    except BaseException as error:
        labels["error.type"] = type(error).__name__
        if operation == "chat":
            span.set_attribute("gen_ai.response.finish_reasons", ["error"])
        raise
    finally:
        if "error.type" in labels:
            span.set_attribute("error.type", labels["error.type"])
            span.set_status(trace.StatusCode.ERROR)
        seconds = time.monotonic() - began
        for histogram in _durations[operation]:
            histogram.record(seconds, labels)
        span.end()


def _current(span: trace.Span) -> AbstractContextManager[trace.Span]:
    """The SDK would record an exception's text, unscrubbed."""
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _reply_attributes(reply: Reply) -> Attributes:
    return {
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": [_finish_reason(reply)],
        **{f"gen_ai.usage.{name}": getattr(reply.usage, field) for name, field in _COUNTS.items()},
    }


def _finish_reason(reply: Reply) -> str:
    if reply.stop == "end" and reply.calls:
        return "tool_call"
    return _FINISH_REASONS.get(reply.stop, reply.stop)


def _count_tokens(usage: Usage, labels: Attributes) -> None:
    for side, histogram in _tokens_per_request.items():
        histogram.record(getattr(usage, side), labels)
        _tokens_by_type.record(getattr(usage, side), labels | {"gen_ai.token.type": side})
    for field, counter in _token_counters.items():
        if count := getattr(usage, field):
            counter.add(count, labels | {"gen_ai.token.modality": "unknown"})


def _captures_content(span: trace.Span) -> bool:
    wanted = os.environ.get(_CONTENT_VARIABLE, "").lower() in (
        "true",
        "span_only",
        "span_and_event",
    )
    return wanted and span.is_recording()


def _content(session: Session, value: Any) -> str:
    return _fitted(session.scrubber.data(value))


def _fitted(value: Any) -> str:
    """JSON within the size limit. Strings and lists are cut inside it, so that it still parses."""
    text, most = as_text(value), _CONTENT_CHARS
    while len(text) > _CONTENT_CHARS and most > _SHORTEST_CUT:
        most = most * 3 // 4
        text = as_text(_cut(value, most))
    return text if len(text) <= _CONTENT_CHARS else json.dumps("[too large to record]")


def _cut(value: Any, most: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= most else f"{value[:most]}…"
    if isinstance(value, list):
        return [_cut(item, most) for item in value[:most]]
    if isinstance(value, dict):
        return {key: _cut(item, most) for key, item in islice(value.items(), most)}
    return value


def _message(message: Message) -> JsonObject:
    parts: list[JsonObject]
    if isinstance(message, Prompt | Reply):
        parts = [{"type": "text", "content": message.text}] if message.text else []
    else:
        parts = [
            {"type": "tool_call_response", "id": result.call_id, "response": result.text}
            for result in message.results
        ]
    if isinstance(message, Reply):
        parts += [
            {"type": "tool_call", "id": made.id, "name": made.name, "arguments": made.arguments}
            for made in message.calls
        ]
    return {"role": message.role, "parts": parts}
