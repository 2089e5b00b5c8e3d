"""`ChatApp`: the routes, and the one check of who is calling that stands before them all."""

import logging
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.concurrency.callbacks import call_slow
from callsheet.errors import StoreError, UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.run import Run, snapshot
from callsheet.journal.state import RunState
from callsheet.journal.storage import check_labels
from callsheet.journal.summary import RunFilter, RunSummary
from callsheet.messages import Document
from callsheet.text import JsonObject
from callsheet.web import actions, ag_ui, ai_sdk, bodies, streams
from callsheet.web.bodies import Decision, read_body
from callsheet.web.conversation import Conversation, listed_status
from callsheet.web.following import Follower, NotFound
from callsheet.web.hosts import Host, InProcess, Labels

if TYPE_CHECKING:
    from callsheet.fleet import Fleet

log = logging.getLogger("callsheet")

APP_LABEL = "chat_app"

_PAGE = 50
_QUERY_CHARS = 1_000
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_NO_LIFESPAN = (
    "The chat app was not told that its server had started, so crashed runs have waited until this "
    "request. Write FastAPI(lifespan=chat.lifespan), or enter chat.lifespan() in your own lifespan."
)

_Identity: TypeAlias = Mapping[str, str] | None


@dataclass(frozen=True, slots=True)
class _Caller:
    request: Request
    labels: Labels


_Handler: TypeAlias = Callable[[_Caller], Awaitable[Response]]


class ChatApp:
    """An ASGI application that serves an agent's conversations, each of which is one run.

    Mount it in FastAPI or Starlette and give that application its `lifespan`, or serve it alone.
    Each function may be plain or async.

    Args:
        agent: An `Agent` with a store, whose runs are advanced in the server's process, or a
            `Fleet`, whose workers advance them.
        identify: Gives the labels of a request's caller, or `None` to refuse it. A conversation
            gets the labels of whoever begins it. A caller reaches those that have all of theirs.
        deps: Builds a run's deps from its labels, each time that it is taken up. With a `Fleet`
            it gives a small JSON value, for the workers' factory.
        may_decide: Given `(request, run, call)`, whether the caller may approve or deny the call:
            `True`, or their name for the record. Without it, nobody may.
        browser_tools: The names of the tools that raise `Pending` for the browser to give their
            result. A client can give the result of no other.
        name: Tells this app's runs from others in the same store, as the label `chat_app`.
    """

    def __init__(
        self,
        agent: "Agent | Fleet",
        *,
        identify: Callable[[Request], _Identity | Awaitable[_Identity]],
        deps: Callable[[dict[str, str]], Any] | None = None,
        may_decide: Callable[[Request, Run, Call], bool | str | Awaitable[bool | str]]
        | None = None,
        browser_tools: Collection[str] = (),
        name: str = "chat",
    ) -> None:
        if isinstance(browser_tools, str) or not all(isinstance(n, str) for n in browser_tools):
            raise UsageError('browser_tools takes a list of names, such as ["get_location"].')
        self._host = _host_for(agent, check_labels({APP_LABEL: name}), deps)
        self._identify = identify
        self._may_decide = may_decide
        self._browser_tools = frozenset(browser_tools)
        handlers: list[tuple[str, str, _Handler]] = [
            ("POST", "/", partial(self._chat, ai_sdk.ChatRequest)),
            ("POST", "/ag-ui", partial(self._chat, ag_ui.RunInput)),
            ("GET", "/", self._conversations),
            ("GET", "/approvals", self._approvals),
            ("GET", "/{id}/messages", self._messages),
            ("GET", "/{id}/files/{index}", self._file),
            ("GET", "/{id}/stream", self._reconnect),
            ("POST", "/{id}/decisions", self._decide),
            ("POST", "/{id}/stop", self._stop),
        ]
        routes = [
            Route(path, partial(self._handle, handler), methods=[method])
            for method, path, handler in handlers
        ]
        self._router = Router(routes, lifespan=self.lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one ASGI connection."""
        await self._router(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Take up crashed runs from the server's start, and hand live ones over at its end.

        A mounted application is not told of either, so write `FastAPI(lifespan=chat.lifespan)`,
        or `async with chat.lifespan():` in your own. Otherwise runs wait for its first request.
        """
        await self._host.start()
        try:
            yield
        finally:
            await self._host.aclose()

    async def _handle(self, handler: _Handler, request: Request) -> Response:
        """Every route is reached through here."""
        try:
            response = await handler(await self._authenticate(request))
        except NotFound:
            response = _json({"error": "There is no such conversation."}, 404)
        except HTTPException as refusal:
            response = _json({"error": refusal.detail}, refusal.status_code)
            response.headers.update(refusal.headers or {})
        except ClientDisconnect:
            response = _json({"error": "The request was cut off."}, 400)
        except Exception as error:
            self._host.log_failure(f"{request.method} {request.scope['path']} failed.", error)
            status = 503 if isinstance(error, StoreError) else 500
            response = _json({"error": "Something went wrong. Try again."}, status)
        response.headers.update(_HEADERS)
        return response

    async def _authenticate(self, request: Request) -> _Caller:
        if await self._host.start():
            log.warning(_NO_LIFESPAN)
        # A caller with no labels would reach every conversation.
        if not (labels := await call_slow(self._identify, request)):
            raise HTTPException(401, "Sign in first.")
        # Another site's page cannot send this type with the user's cookies unless CORS lets it.
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if request.method == "POST" and media_type != "application/json":
            raise HTTPException(415, "Send Content-Type: application/json.")
        return _Caller(request, check_labels(check_labels(labels) | self._host.labels))

    async def _chat(
        self, shape: type[ai_sdk.ChatRequest] | type[ag_ui.RunInput], caller: _Caller
    ) -> Response:
        body = await read_body(caller.request, shape)
        submission = body.submission()
        conversation = self._conversation(caller, submission.conversation_id)
        await actions.load_or_create(self._host, conversation, caller.labels, submission)
        encoder = await body.encoder(conversation)  # first, to see all that the request causes
        await actions.submit(self._host, conversation, submission)
        return streams.respond(self._host, conversation, encoder)

    async def _reconnect(self, caller: _Caller) -> Response:
        """Replay the last answer even if it is whole, since the client may have missed its end."""
        with suppress(NotFound):  # the SDK also asks about a chat that has not begun
            conversation = await self._load(caller)
            if question := await conversation.last_message():
                encoder = ai_sdk.MessageStream(conversation, question.id)
                return streams.respond(self._host, conversation, encoder)
        return Response(status_code=204)

    async def _messages(self, caller: _Caller) -> Response:
        query = caller.request.query_params
        wanted, limit = query.get("format", "ai-sdk"), query.get("limit")
        if wanted not in ("ai-sdk", "ag-ui"):
            raise HTTPException(400, "format is ai-sdk or ag-ui.")
        if limit is not None and not re.fullmatch("[1-9][0-9]{0,8}", limit):
            raise HTTPException(400, "limit is a number of the user's messages, 1 or more.")
        conversation, before = await self._load(caller), None
        if query.get("before") and not (before := await conversation.find_message(query["before"])):
            raise HTTPException(400, "before is the id of one of the user's messages.")
        page = await conversation.page(int(limit) if limit else None, before)
        await conversation.load_permissions()
        messages_of = ag_ui.messages_of if wanted == "ag-ui" else ai_sdk.messages_of
        messages = messages_of(conversation, page.entries)
        return _json({"status": conversation.status, "messages": messages, "next": page.next})

    async def _file(self, caller: _Caller) -> Response:
        request, conversation = caller.request, await self._load(caller)
        message = await conversation.find_message(request.query_params.get("message", ""))
        parts = {str(n): part for n, part in enumerate(message.prompt.parts if message else ())}
        file = parts.get(request.path_params["index"], "")
        if isinstance(file, str):
            raise HTTPException(404, "There is no such file.")
        name = quote((isinstance(file, Document) and file.name) or "file", safe="")
        # An upload must never run as a page of this site.
        headers = {
            "content-disposition": f"attachment; filename*=UTF-8''{name}",
            "content-security-policy": "sandbox",
        }
        return Response(file.data, headers=headers, media_type=file.media_type)

    async def _conversations(self, caller: _Caller) -> Response:
        text = caller.request.query_params.get("text")
        if text and len(text) > _QUERY_CHARS:
            raise HTTPException(400, f"text may have at most {_QUERY_CHARS:,} characters.")
        runs, following = await self._page(caller, text=text)
        return _json({"conversations": list(map(_listed, runs)), "next": following})

    async def _approvals(self, caller: _Caller) -> Response:
        runs, following = await self._page(caller, waits_for="approval")
        approvals: list[JsonObject] = []
        for run in runs:
            with suppress(NotFound):  # it has just been deleted
                conversation = await self._load(caller, run.id)
                await conversation.load_permissions()
                approvals += [
                    {
                        "id": call.approval_id,
                        "conversation": _listed(run),
                        "tool": call.name,
                        "arguments": call.arguments,
                        "reason": call.reason,
                    }
                    for call in conversation.pending()
                    if call.may_decide
                ]
        return _json({"approvals": approvals, "next": following})

    async def _decide(self, caller: _Caller) -> Response:
        decision = await read_body(caller.request, Decision)
        await actions.decide(self._host, await self._load(caller), decision)
        return Response(status_code=204)

    async def _stop(self, caller: _Caller) -> Response:
        await self._host.stop((await self._load(caller)).id)
        return Response(status_code=204)

    async def _page(self, caller: _Caller, **wanted: Any) -> tuple[list[RunSummary], str | None]:
        """The caller's newest runs, and the `before` that gives the next page."""
        if before := caller.request.query_params.get("before") or None:
            await self._load(caller, before)  # or the page would tell when another's run began
        matching = RunFilter(before=before, labels=caller.labels, **wanted)
        runs = await self._host.store.runs(matching, _PAGE + 1)
        return runs[:_PAGE], runs[_PAGE - 1].id if len(runs) > _PAGE else None

    async def _load(self, caller: _Caller, run_id: str | None = None) -> Conversation:
        conversation = self._conversation(caller, run_id or caller.request.path_params["id"])
        await conversation.follower.load()
        return conversation

    def _conversation(self, caller: _Caller, run_id: str) -> Conversation:
        if not re.fullmatch(bodies.CONVERSATION_ID, run_id):
            raise NotFound
        return Conversation(
            Follower(self._host, run_id, caller.labels),
            self._host.runner.config.latest_view.catalog,
            self._browser_tools,
            partial(self._reviewer_of, caller.request, run_id),
            url=f"{quote(caller.request.scope.get('root_path', ''))}/{run_id}",
        )

    async def _reviewer_of(
        self, request: Request, run_id: str, state: RunState, call: CallState
    ) -> str | None:
        """The caller's name, which may be empty, or `None` if they may not decide on the call."""
        if self._may_decide is None:
            return None
        run = snapshot(run_id, state, self._host.store, None, is_running=state.ended is None)
        try:
            answer = await call_slow(self._may_decide, request, run, call.snapshot())
        except HTTPException:  # a refusal, which must not keep the caller from reading the chat
            return None
        if not answer:
            return None
        if not isinstance(answer, bool | str):
            raise UsageError(
                f"may_decide returned a value of type {type(answer).__name__}. Return True, False "
                "or the reviewer's name as a str."
            )
        return answer if isinstance(answer, str) else ""


def _host_for(agent: "Agent | Fleet", labels: Labels, deps: Callable[[Labels], Any] | None) -> Host:
    if isinstance(agent, Agent):
        return InProcess(agent, labels, deps)
    if "callsheet.fleet" in sys.modules:  # whoever has a fleet has imported it, and Temporal
        from callsheet.fleet import Fleet
        from callsheet.web.fleet_host import OnFleet

        if isinstance(agent, Fleet):
            return OnFleet(agent, labels, deps)
    raise UsageError(f"ChatApp takes an Agent or a Fleet, not a {type(agent).__name__}.")


def _listed(run: RunSummary) -> JsonObject:
    return {
        "id": run.id,
        "title": run.prompt,
        "status": listed_status(run),
        "pending": run.pending,
        "created": run.created,
        "updated": run.updated,
        "labels": {name: value for name, value in run.labels.items() if name != APP_LABEL},
    }


def _json(body: JsonObject, status: int = 200) -> Response:
    return Response(streams.as_json(body), status, media_type="application/json")
