"""What open chat streams cost a server process, and whether any of them loses a word. Linux only.

    python benchmarks/chat_streams.py [--streams 1000] [--store postgresql://...]

One uvicorn process serves a `ChatApp`. This process is its clients and also its model, reached over
HTTP, which holds every reply open until all streams are. A second server follows the same runs from
the store, as a worker does for a client that reconnects to it.
"""

import argparse
import asyncio
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import aiohttp
import uvicorn
from aiohttp import web

from callsheet import Agent, Model
from callsheet.web import ChatApp

WORDS_A_SECOND = 2
OPENING_AT_ONCE = 50


def serve(descriptor, provider, store):
    model = Model("openai-chat:benchmark", base_url=provider, api_key="dummy")
    agent = Agent(model, store=store)
    chat = ChatApp(agent, identify=lambda request: {"user": request.headers["user"]})
    uvicorn.run(chat, fd=int(descriptor), log_level="warning")


class Server:
    """A process that runs `serve`."""

    def __init__(self, process, url):
        self.url, self._proc = url, Path(f"/proc/{process.pid}")

    @property
    def cpu(self):
        fields = (self._proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def memory(self):
        return int((self._proc / "statm").read_text().split()[1]) * resource.getpagesize()


@contextmanager
def server(provider, store):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, __file__, "--serve", str(listener.fileno()), provider, store]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield Server(process, f"http://127.0.0.1:{listener.getsockname()[1]}")
            finally:
                process.kill()


class Provider:
    """Answers a user with their own name, waits for `go`, and then counts."""

    def __init__(self, words):
        self.words = [f" {number}" for number in range(words)]
        self.go = asyncio.Event()
        self.requests = 0

    async def reply(self, request):
        self.requests += 1
        name = (await request.json())["messages"][-1]["content"]
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(delta, finish=None):
            chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        await send({"role": "assistant", "content": name})
        await self.go.wait()
        for word in self.words:
            await send({"content": word})
            await asyncio.sleep(1 / WORDS_A_SECOND)
        await send({}, "stop")
        await response.write(b"data: [DONE]\n\n")
        return response


async def read(request, opened, mark):
    """A stream's text, if it finishes. `opened` is set at its first chunk of type `mark`."""
    text, last = "", None
    try:
        async with request as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    last = json.loads(line[6:])
                    text += last.get("delta", "")
                    if last["type"] == mark:
                        opened.set()
    except aiohttp.ClientError:
        return None
    finally:
        opened.set()
    return text if last == {"type": "finish", "finishReason": "stop"} else None


def chat(session, server, user):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": user}]}
    body = {"id": user, "messages": [message]}
    return session.post(f"{server.url}/", json=body, headers={"user": user})


def reconnect(session, server, user):
    return session.get(f"{server.url}/{user}/stream", headers={"user": user})


async def open_all(session, server, users, request, mark):
    """Open a stream for each user. Returns their readers, and the CPU and memory that this took."""
    cpu, memory, room = server.cpu, server.memory, asyncio.Semaphore(OPENING_AT_ONCE)

    async def open_one(user):
        async with room, asyncio.timeout(120):
            opened = asyncio.Event()
            reader = asyncio.create_task(read(request(session, server, user), opened, mark))
            await opened.wait()
        return reader

    readers = await asyncio.gather(*map(open_one, users))
    return readers, server.cpu - cpu, server.memory - memory


async def measure(streams, words, hold, store):
    provider, users = Provider(words), [f"user-{number}" for number in range(streams)]
    async with AsyncExitStack() as stack:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", provider.reply)
        await (runner := web.AppRunner(app)).setup()
        stack.push_async_callback(runner.cleanup)
        stack.callback(provider.go.set)  # or a failure would leave the replies waiting
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        first = stack.enter_context(server(url, store))
        unlimited = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
        session = await stack.enter_async_context(aiohttp.ClientSession(**unlimited))

        # What a process imports and opens once is not the cost of a stream.
        provider.go.set()
        words, provider.words = provider.words, []
        await read(chat(session, first, "warm"), asyncio.Event(), None)
        provider.go.clear()
        provider.words, provider.requests = words, 0

        opened = [await open_all(session, first, users, chat, "text-delta")]
        # It starts only now, or it would take up any run that the first was slow to reach.
        servers = first, second = first, stack.enter_context(server(url, store))
        await read(reconnect(session, second, "warm"), asyncio.Event(), None)
        opened.append(await open_all(session, second, users, reconnect, "start"))
        before = [each.cpu for each in servers]
        await asyncio.sleep(hold)
        idle = [each.cpu for each in servers]
        held = [sum(not reader.done() for reader in readers) for readers, _, _ in opened]
        provider.go.set()
        texts = [await asyncio.gather(*readers) for readers, _, _ in opened]
        after = [each.cpu for each in servers]

    whole = [user + "".join(words) for user in users]
    lost = [sum(got != want for got, want in zip(each, whole, strict=True)) for each in texts]
    rows = {
        "Streams open at once": [f"{count:,}" for count in held],
        "Streams lost or wrong": [str(count) for count in lost],
        "Memory of an open stream": [f"{size / streams / 1e3:.0f} KB" for _, _, size in opened],
        "CPU to open one": [f"{cpu / streams * 1e3:.1f} ms" for _, cpu, _ in opened],
        "CPU for each second that it is silent": [
            f"{(end - start) / hold / streams * 1e3:.3f} ms"
            for start, end in zip(before, idle, strict=True)
        ],
        f"CPU to stream {len(words)} words and finish": [
            f"{(end - start) / streams * 1e3:.1f} ms"
            for start, end in zip(idle, after, strict=True)
        ],
    }
    print("| | The process that has the run | Another process |\n|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nRequests to the model: {provider.requests:,}")
    return not any(lost) and held == [streams] * 2 and provider.requests == streams


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--streams", type=int, default=1_000)
    parser.add_argument("--words", type=int, default=40)
    parser.add_argument("--hold", type=float, default=30, help="the seconds of silence")
    parser.add_argument("--store", help="an empty PostgreSQL database, in place of SQLite")
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(*options.serve)
        return
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each stream takes two sockets
    with tempfile.TemporaryDirectory() as folder:
        store = options.store or f"{folder}/runs.db"
        if not asyncio.run(measure(options.streams, options.words, options.hold, store)):
            sys.exit("A stream was lost, or a message was answered twice.")


if __name__ == "__main__":
    main()
