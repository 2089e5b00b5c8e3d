"""OpenTelemetry spans and metrics, under the conventions for generative AI."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

from opentelemetry import metrics, trace

from callsheet.messages import Message, Prompt, Reply
from callsheet.runtime.calls.job import Job
from callsheet.runtime.session import Session
from callsheet.text import JsonObject
from callsheet.tools.results import as_text

Attributes: TypeAlias = dict[str, Any]

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CONTENT_CHARS = 20_000
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
}

_tracer = trace.get_tracer("callsheet")
_meter = metrics.get_meter("callsheet")
_durations = _meter.create_histogram(
    "gen_ai.client.operation.duration",
    unit="s",
    explicit_bucket_boundaries_advisory=[0.01 * 2**n for n in range(14)],
)
_tokens = _meter.create_histogram(
    "gen_ai.client.token.usage",
    unit="{token}",
    explicit_bucket_boundaries_advisory=[4**n for n in range(14)],
)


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
        _tokens.record(reply.usage.input, labels | {"gen_ai.token.type": "input"})
        _tokens.record(reply.usage.output, labels | {"gen_ai.token.type": "output"})
        if _captures_content(span):
            output = _message(reply) | {"finish_reason": reply.stop}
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
            span.set_attribute("gen_ai.tool.call.result", end.text[:_CONTENT_CHARS])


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
        raise
    finally:
        if "error.type" in labels:
            span.set_attribute("error.type", labels["error.type"])
            span.set_status(trace.StatusCode.ERROR)
        _durations.record(time.monotonic() - began, labels)
        span.end()


def _current(span: trace.Span) -> AbstractContextManager[trace.Span]:
    """The SDK would record an exception's text, unscrubbed."""
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _reply_attributes(reply: Reply) -> Attributes:
    return {
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": [reply.stop],
        "gen_ai.usage.input_tokens": reply.usage.input,
        "gen_ai.usage.output_tokens": reply.usage.output,
        "gen_ai.usage.cache_read.input_tokens": reply.usage.cached,
        "gen_ai.usage.cache_creation.input_tokens": reply.usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": reply.usage.reasoning,
    }


def _captures_content(span: trace.Span) -> bool:
    wanted = os.environ.get(_CONTENT_VARIABLE, "").lower() in (
        "true",
        "span_only",
        "span_and_event",
    )
    return wanted and span.is_recording()


def _content(session: Session, value: Any) -> str:
    return as_text(session.scrubber.data(value))[:_CONTENT_CHARS]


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
