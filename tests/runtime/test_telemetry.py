import json
import logging
import os
import subprocess
import sys

import pytest
from play import play

from callsheet.testing import call

# In a process of its own, since OpenTelemetry's providers can be set only once.
TRACED = """
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from callsheet import Agent, tool
from callsheet.testing import ScriptedModel, call

exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))

@tool(effect="read")
def login(user: str, password: str):
    with trace.get_tracer("app").start_as_current_span("query"):
        pass
    raise RuntimeError(f"refused, password={password}")

helper = Agent(ScriptedModel("Helped.")).as_tool("helper", "Helps.")
steps = [call("login", user="ada", password="hunter22"), call("helper", task="Help.")], "Done."
run = Agent(ScriptedModel(*steps), [login, helper]).run("Go. " * 6000)
spans = exporter.get_finished_spans()
names = {span.context.span_id: span.name for span in spans}
(scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
print(json.dumps({
    "edges": sorted({(names[s.parent.span_id], s.name) for s in spans if s.parent}),
    "spans": {s.name: [s.status.status_code.name, {**s.attributes}, len(s.events)] for s in spans},
    "sums": {
        m.name: sum(getattr(p, "sum", None) or getattr(p, "value", 0) for p in m.data.data_points)
        for m in scope.metrics
    },
    "operations": {
        m.name: sorted({p.attributes["gen_ai.operation.name"] for p in m.data.data_points})
        for m in scope.metrics
    },
    "chats": [{**s.attributes} for s in spans if s.name.startswith("chat")],
    "tokens": run.usage.total,
}))
"""


def traced(content):
    pytest.importorskip("opentelemetry.sdk")
    env = os.environ | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": content}
    return subprocess.check_output([sys.executable, "-c", TRACED], env=env, text=True)


def test_spans_nest_and_metrics_add_up_without_content():
    text = traced("")
    report = json.loads(text)
    assert report["edges"] == [
        ["execute_tool helper", "invoke_agent"],
        ["execute_tool login", "query"],
        ["invoke_agent", "chat scripted"],
        ["invoke_agent", "execute_tool helper"],
        ["invoke_agent", "execute_tool login"],
    ]
    status, attributes, events = report["spans"]["execute_tool login"]
    assert (status, attributes["error.type"], events) == ("ERROR", "exception", 0)
    assert report["sums"]["gen_ai.client.token.usage"] == report["tokens"]
    counted = [f"gen_ai.client.inference.usage.{side}_tokens" for side in ("input", "output")]
    assert sum(report["sums"][name] for name in counted) == report["tokens"]
    assert {name: ops for name, ops in report["operations"].items() if "duration" in name} == {
        "gen_ai.client.inference.duration": ["chat"],
        "gen_ai.client.operation.duration": ["chat"],
        "gen_ai.execute_tool.duration": ["execute_tool"],
        "gen_ai.invoke_agent.duration": ["invoke_agent"],
    }
    reasons = [chat["gen_ai.response.finish_reasons"] for chat in report["chats"]]
    assert reasons == [["tool_call"], ["stop"], ["stop"]]
    assert "gen_ai.usage.cache_write.input_tokens" in report["chats"][0]
    assert "ada" not in text


def test_content_is_opt_in_and_scrubbed():
    text = traced("true")
    assert "ada" in json.loads(text)["spans"]["execute_tool login"][1]["gen_ai.tool.call.arguments"]
    assert "hunter22" not in text
    messages = json.loads(text)["chats"][0]["gen_ai.input.messages"]
    assert len(messages) <= 20_000
    assert json.loads(messages)[0]["parts"][0]["content"].startswith("Go. " * 1000)


def test_opentelemetry_is_not_imported_for_an_application_that_does_not_use_it():
    script = (
        "import sys; from callsheet import Agent; from callsheet.testing import ScriptedModel\n"
        "Agent(ScriptedModel('Done.')).run('Go.'); print('opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_one_log_record_for_each_call(caplog):
    def ping(): ...

    with caplog.at_level(logging.INFO, "callsheet.calls"):
        run = play([ping], [call("ping"), call("po\nng")])
    assert sorted((r.tool, r.outcome, r.run_id) for r in caplog.records) == [
        ("ping", "ok", run.id),
        ("po\\nng", "error", run.id),
    ]
    assert not any("\n" in record.getMessage() for record in caplog.records)


def test_a_logged_traceback_cannot_command_the_terminal(caplog):
    def ping():
        raise ValueError("\x1b[2Jgone")

    play([ping], [call("ping")])
    assert caplog.records[0].getMessage().endswith("\nValueError: \\x1b[2Jgone")
