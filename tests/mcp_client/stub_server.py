"""A stdio MCP server that misbehaves on request. Its argument is a JSON file that says how."""

import json
import os
import sys
from pathlib import Path

plan_file = Path(sys.argv[1])
plan = json.loads(plan_file.read_text())
pages = plan.get("pages") or [plan["tools"]]


def note(**event):
    with plan_file.with_suffix(".log").open("a") as log:
        log.write(json.dumps(event) + "\n")


def send(**message):
    deep = '{"not":' * 20_000 + "{}" + "}" * 20_000
    print(json.dumps({"jsonrpc": "2.0", **message}).replace('"DEEP"', deep), flush=True)


def list_tools(params):
    page = int(params.get("cursor", 0))
    following = plan.get("cursor") or (str(page + 1) if page + 1 < len(pages) else None)
    return {"tools": pages[page], **({"nextCursor": following} if following else {})}


def call_tool(params):
    name, arguments = params["name"], params["arguments"]
    note(call=name)
    if arguments.get("die") or (name == "die_once" and not plan_file.with_suffix(".died").exists()):
        plan_file.with_suffix(".died").touch()
        os._exit(1)
    if name == "hang":
        token = params["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, "progress": 1})
        return None
    if name == "grow":
        pages[0].append({"name": "grown", "inputSchema": {"type": "object"}})
        send(method="notifications/tools/list_changed")
    text = f"{plan_file.stem}:{name}"
    return arguments.get("result", {"content": [{"type": "text", "text": text}]})


def initialize(params):
    return {
        "protocolVersion": params["protocolVersion"],
        "capabilities": {"tools": {"listChanged": True}},
        "serverInfo": {"name": "stub", "version": "1"},
        "instructions": plan.get("instructions", ""),
    }


note(pid=os.getpid())
print("A banner that is no JSON", flush=True)
print("\x1b[31mstarting with", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
if plan.get("crash"):
    sys.exit("no database")
if plan.get("gate"):
    Path(plan["gate"]).read_text()
handlers = {"initialize": initialize, "tools/list": list_tools, "tools/call": call_tool}
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        note(notified=request["method"])
    elif request["method"] not in handlers:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    elif (result := handlers[request["method"]](request.get("params") or {})) is not None:
        send(id=request["id"], result=result)
