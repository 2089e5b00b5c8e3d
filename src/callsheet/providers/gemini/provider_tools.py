"""The tools that Gemini runs itself: how they are declared, and their traces in a reply.

A search or a fetch has parts of its own only if the request asked for them. Otherwise it shows in
`sources`, the fields of the reply's grounding and URL metadata.
"""

from callsheet.errors import UsageError
from callsheet.messages import CLEAN, ProviderCall, Taint
from callsheet.text import JsonObject
from callsheet.tools.provider_tool import Kind, ProviderTool

_FIELDS: dict[Kind, str] = {
    "web_search": "googleSearch",
    "web_fetch": "urlContext",
    "code_execution": "codeExecution",
}
_NAMES = {
    "GOOGLE_SEARCH_WEB": "web_search",
    "GOOGLE_SEARCH_IMAGE": "web_search",
    "URL_CONTEXT": "web_fetch",
}


def declaration(tool: ProviderTool) -> JsonObject:
    if tool.calls_tools:
        raise UsageError(
            "Gemini's code cannot call tools. Leave calls_tools= out, or use callsheet.Code."
        )
    return {_FIELDS[tool.kind]: tool.options}


def provider_calls(parts: list[JsonObject], sources: JsonObject) -> tuple[ProviderCall, ...]:
    calls = [call for part in parts if (call := _call_in(part))]
    shown = {call.name for call in calls}
    return (*calls, *(call for call in _calls_behind(sources) if call.name not in shown))


def taint(parts: list[JsonObject], sources: JsonObject) -> Taint:
    """Whatever a tool other than code execution brought in was written by someone else."""
    names = [_name(part["toolResponse"]) for part in parts if "toolResponse" in part]
    names += [call.name for call in _calls_behind(sources)]
    if sources.get("groundingChunks"):
        names.append("web_search")
    return Taint(untrusted=names[0]) if names else CLEAN


def _call_in(part: JsonObject) -> ProviderCall | None:
    if call := part.get("toolCall"):
        return ProviderCall(call.get("id") or "", _name(call), call.get("args") or {})
    if code := part.get("executableCode"):
        arguments = {name: value for name, value in code.items() if name != "id"}
        return ProviderCall(code.get("id") or "", "code_execution", arguments)
    return None


def _calls_behind(sources: JsonObject) -> list[ProviderCall]:
    calls = []
    if queries := sources.get("webSearchQueries"):
        calls.append(ProviderCall("", "web_search", {"queries": queries}))
    if pages := sources.get("urlMetadata"):
        urls = [page.get("retrievedUrl") for page in pages]
        calls.append(ProviderCall("", "web_fetch", {"urls": urls}))
    return calls


def _name(invocation: JsonObject) -> str:
    kind: str = invocation.get("toolType") or "provider_tool"
    return _NAMES.get(kind, kind.lower())
