"""A shop's chat for the tests of `ChatApp`, in their own process or under uvicorn.

The first word of the user's message says what the model does. All that a test must see or set from
another process is a file in one folder.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
from fastapi import FastAPI

from callsheet import Agent, Context, Model, Pending, tool
from callsheet.events import ReasoningDelta, Retrying, TextDelta
from callsheet.journal.records import Ended, Resumed
from callsheet.messages import Prompt, Reply, ToolCall
from callsheet.providers.backend import CallFragment
from callsheet.providers.model import set_backend
from callsheet.runtime import runner
from callsheet.testing.scripted import history_errors
from callsheet.web import ChatApp

SECRET = "db-host-7.internal"
TOKEN = "ghp_" + "a1B2" * 9


class ShopModel(Model):
    """Streams as a real model does, which a `ScriptedModel` cannot be held in the middle of."""

    def __init__(self, folder):
        self.name, self.folder, self.requests = "shop", folder, []
        set_backend(self, Backend(self))

    async def reply(self, messages, choice, listener):
        assert not list(history_errors(messages))
        self.requests.append(list(messages))
        last = messages[-1]
        if not isinstance(last, Prompt):
            return say(listener, "Sorry." if last.results[0].is_error else "Done.")
        if last.origins and len(messages) > 1:  # not a sub-agent's task
            return say(listener, "Here is an update.")
        verb, _, rest = last.text.partition(" ")
        match verb:
            case "refund" | "locate" | "charge" | "wire" | "crash" | "sign_in" | "delegate":
                name = "task" if verb == "delegate" else "order"
                value = f"refund {rest}" if verb == "delegate" else rest
                call = ToolCall(f"call_{len(messages)}", verb, {name: value})
                text = json.dumps(call.arguments)
                for piece in (text[:5], text[5:]):
                    listener(CallFragment(0, call.id, call.name, piece))
                    await asyncio.sleep(0.005)
                return Reply(calls=(call,))
            case "refunds":
                orders = rest.split()
                return Reply(calls=tuple(ToolCall(o, "refund", {"order": o}) for o in orders))
            case "slow":
                listener(ReasoningDelta("Counting."))
                listener(TextDelta("One, "))
                await self.gate(rest)
                listener(TextDelta("two."))
                return Reply("One, two.")
            case "flaky":
                listener(ReasoningDelta("Hmm."))
                listener(TextDelta("Wrong"))
                listener(CallFragment(0, "lost", "refund", '{"or'))
                await self.gate(rest)
                listener(Retrying("overloaded", 1, 0))
                return say(listener, "Right.")
            case "fail" if not (self.folder / rest).exists():
                listener(TextDelta("Lost"))
                raise RuntimeError(SECRET)
        return say(listener, f"You said: {last.text}")

    async def gate(self, name):
        while not (self.folder / name).exists():  # noqa: ASYNC110 (another process may make it)
            await asyncio.sleep(0.01)


class Backend:
    defers_tools, context_tokens = False, None

    def __init__(self, model):
        self.reply = model.reply

    def prefix(self, *_):
        return self

    def converse(self):
        return self

    def enforces(self, choice):
        return True

    async def aclose(self):
        pass


def say(listener, text):
    listener(TextDelta(text))
    return Reply(text)


def paid(folder):
    ledger = folder / "ledger"
    return ledger.read_text().splitlines() if ledger.exists() else []


def shop_agent(folder, model=None, store=None, **options):
    @tool(approval=True)
    def refund(ctx: Context, order: str):
        with (folder / "ledger").open("a") as ledger:
            print(order, "for", ctx.deps["user"], file=ledger)
        return {"refunded": order}

    @tool(effect="read")
    def locate(order: str):
        raise Pending({"accuracy": "city"})

    @tool
    def charge(order: str):
        raise Pending({"job": SECRET})

    @tool(approval=True)
    def wire(order: str):
        raise Pending()

    @tool(effect="read")
    def crash(order: str):
        raise ValueError(SECRET)

    @tool(effect="read")
    def sign_in(order: str):
        return {"token": TOKEN, "ratio": float("nan")}

    model = model or ShopModel(folder)
    delegate = Agent(model, [refund]).as_tool("delegate", "Hand a task over.")
    tools = [refund, locate, charge, wire, crash, sign_in, delegate]
    return Agent(model, tools, instructions=SECRET, store=store or folder / "runs.db", **options)


def identify(request):
    """`Who: acme/ada` is a customer, and `Who: acme` is that tenant's manager."""
    tenant, _, user = request.headers.get("who", "").partition("/")
    return {name: value for name, value in {"tenant": tenant, "user": user}.items() if value}


def may_decide(request, run, call):
    return "/" not in request.headers["who"] and "the manager"


def shop_chat(agent, **options):
    given = {"deps": dict, "may_decide": may_decide, "browser_tools": ["locate"]} | options
    return ChatApp(agent, identify=given.pop("identify", identify), **given)


def mounted(chat):
    app = FastAPI(lifespan=chat.lifespan, debug=True)
    app.mount("/chat", chat)
    return app


def app():
    store = os.environ.get("SHOP_STORE")
    return mounted(shop_chat(shop_agent(Path(os.environ["SHOP_FOLDER"]), store=store)))


@contextmanager
def served(folder, store="", workers=1):
    """A uvicorn process, and the URL of its chat."""
    env = os.environ | {"SHOP_FOLDER": str(folder), "SHOP_STORE": store}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "--factory", "chat_shop:app"]
        command += ["--app-dir", str(Path(__file__).parent), "--fd", str(listener.fileno())]
        command += ["--log-level", "warning", "--workers", str(workers)]
        server = subprocess.Popen(command, env=env, pass_fds=[listener.fileno()], process_group=0)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chat"
    try:
        assert httpx.get(f"{url}/", timeout=60, trust_env=False).status_code == 401
        yield server, url
    finally:
        os.killpg(server.pid, signal.SIGKILL)  # its workers too
        server.wait()


class User:
    """One caller, who posts as the AI SDK does."""

    def __init__(self, client, who):
        self.client, self.headers, self._sent = client, {"who": who}, 0

    async def get(self, path, **params):
        return await self.client.get(path, params=params or None, headers=self.headers)

    async def post(self, path, body=None):
        headers = self.headers | {"content-type": "application/json"}
        return await self.client.post(path, content=json.dumps(body), headers=headers)

    async def say(self, *parts, chat="c1", id=None, **fields):
        self._sent += 1
        message = user_message(id or f"m{self._sent}", *parts)
        return await self.post("/", {"id": chat, "messages": [message], **fields})

    async def history(self, chat="c1"):
        return (await self.get(f"/{chat}/messages")).json()

    async def at_rest(self, chat="c1"):
        async with asyncio.timeout(60):
            while (history := await self.history(chat))["status"] == "running":  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return history

    async def decide(self, approved=True, chat="c1"):
        (asked,) = (await self.get("/approvals")).json()["approvals"]
        return await self.post(f"/{chat}/decisions", {"id": asked["id"], "approved": approved})


def user_message(message_id, *parts):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"id": message_id, "role": "user", "parts": parts}


def events(response):
    assert response.status_code == 200, response.text
    lines = [line for line in response.text.split("\n") if line.startswith("data: {")]
    return [json.loads(line[6:], parse_constant=int) for line in lines]


def text_of(response):
    return "".join(each["delta"] for each in events(response) if each["type"] == "text-delta")


def texts(history):
    return [part["text"] for m in history["messages"] for part in m["parts"] if "text" in part]


def tool_parts(history):
    return [part for m in history["messages"] for part in m["parts"] if "toolCallId" in part]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def settle_as_the_run_ends(store, run_id, call_id):
    """A result is stored just before the run's owner records that it still waits for one."""
    lease = await store.acquire(run_id, new=False)
    lease.append(Resumed())
    await lease.commit()
    await runner.settle(store, run_id, call_id, "Paris", None, "browser")
    lease.append(Ended("waiting"))
    await lease.release()
