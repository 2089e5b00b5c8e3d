"""Detects calls that a model wrote as text, as when the server's parser does not suit it."""

import json
import logging
import re
from collections.abc import Sequence, Set
from dataclasses import replace

from callsheet.messages import Message, Prompt, Reply, Results, ToolCall
from callsheet.providers.arguments import argument_text, parse_call
from callsheet.providers.codec import Settings

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_TAG = r"(?:\w+[:_])?(?:tool_?calls?|function_?calls?|tool_use|tool_code)"
_MARKUP = re.compile(
    "|".join(
        (
            # Hermes, Qwen, GLM, MiniMax and others. A sentence may mention the tag alone.
            rf"<{_TAG}>\s*(?:[{{\[<]|[\w.-]+\s*[<({{]|[\w.-]*\Z)",
            rf"</{_TAG}>\s*\Z",
            rf"<(?:function=|(?:function|{_TAG}) name=.)[\w.-]",  # Qwen Coder, Llama
            r"<(?:\w+:)?invoke name=|<use_mcp_tool>\s*<",  # Claude
            r"\[TOOL_(?:CALLS?|REQUEST)\]\s*(?:[{\[]|[\w.-]+\s*[{\[]|[\w.-]*\Z)",  # Mistral
            r"<[|\uff5c]{1,2}(?:DSML|tool[_\u2581](?:calls?|sep))",  # DeepSeek, Kimi, Gemma
            r"<\|(?:python_tag|python_start|start_action|action_start)\|>",  # Llama, Command
            r"<\|open\|>tools|<start_function_call>|\bfunctools\[\{",  # Kimi, Gemma, Phi
            r"<\|(?:tools_prefix|FunctionCallBegin)\|>|✿FUNCTION✿",  # Apertus, Seed, Qwen-Agent
            r"to=(?:functions|multi_tool_use)\.[\w.-]|<\|channel\|>\w+ to=",  # GPT, gpt-oss
        )
    ),
    re.IGNORECASE,
)
# Calls with no markup of their own count only with an offered name, which each pattern captures.
_NAME = r"(?:functions\.|default_api[.:])?([\w.-]+)"
_NAME_FIELD = rf'"(?:name|tool|function|action|(?:tool|function|recipient)_name)":\s*"{_NAME}"'
_ARGUMENTS_KEY = r'"(?:arguments|parameters|params|args|(?:tool_|action_)?input)":'
_WRAPPERS = r'(?:[\[{]\s*|"(?:tool|function)\w*":\s*|"(?:type|id)":\s*"[\w.:-]*",\s*){1,12}'
_JSON_CALL = (
    rf"{_WRAPPERS}(?:{_NAME_FIELD},\s*{_ARGUMENTS_KEY}|{_ARGUMENTS_KEY}.*,\s*{_NAME_FIELD})"
).replace('"', "[\"']")  # some models write a Python dict
_BARE_CALL = re.compile(
    "|".join(
        (
            rf"(?:<tools>\s*)?{_JSON_CALL}",
            rf"\[?{_NAME}\((?:\w+=|\{{|\)(?:[\],]|\Z))",  # Llama's Python
            rf'{_NAME}(?:\[ARGS\]|\s*\{{\s*["}}])',  # Mistral and GLM without their tokens
            rf"(?:print\((?=default_api)|call:){_NAME}[({{]",  # Gemini, Gemma
            rf"functions\.{_NAME}:\d|>>>{_NAME}\n",  # Kimi without its tokens; Functionary
            rf"(?:Thought:.*\s+)?Action: *{_NAME}\s+Action Input:",  # ReAct
            rf'<tool name="{_NAME}"|<{_NAME}(?: \w+="[^"]*")*\s*/>\Z',  # XML that prompts taught
            rf"\[(?:Tool [Cc]all|Call(?:ing|ed)(?: tool)?):? {_NAME}",  # a gateway's transcript
        )
    )
)
_LAST_LINE_CALL = re.compile(_JSON_CALL)
# A fence around the whole reply, or one that is labelled as a call, does not make it a quotation.
_FENCED = re.compile(
    r"```(?:tool_\w+\s+(?:print\()?(.*)|\w*\s++((?:(?!```).)*+)(?:```)?)", re.DOTALL
)
_MAY_BE_MARKUP = re.compile(r"[<\[=✿]")  # spares most answers the slower search
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_LAYOUT = re.compile(r"\\[nrt]|[\s\\]")

# These hand the history to the model's own chat template, which may show no structured calls at
# all. Hosted APIs do show them, and refuse a result that follows no such call.
_TAKE_CALLS_AS_TEXT = ("ollama@", "llama.cpp@", "vllm@", "openai-chat@")

log = logging.getLogger("callsheet")


class TextCallDetector:
    """Checks one model's replies that have no calls, and warns at most once."""

    def __init__(self, settings: Settings, *, recover: bool) -> None:
        self._settings = settings
        self._recover = recover
        self._warned = False

    def review(
        self, reply: Reply, offered: Set[str], history: Sequence[Message], *, may_call: bool
    ) -> Reply:
        """The reply as it is, unless its text is a call.

        That becomes a real call if recovery is on and safe. Otherwise the reply is `"invalid"`.
        """
        if not (offered and reply.stop == "end" and _looks_like_call(reply.text, offered)):
            return reply
        if not self._warned:
            self._warned = True
            log.warning(
                "%s wrote a tool call as text. The server's tool-call parser or chat template "
                "probably does not suit the model.%s",
                self._settings.model,
                "" if self._recover else " Mend that, or see Model(recover_calls=True).",
            )
        calls = _recovered(reply.text, offered, history) if self._recover and may_call else ()
        if not calls:
            return replace(reply, stop="invalid")
        # Mistral's templates, which also want short ids, count the calls before each result.
        as_text = (
            reply.origin.startswith(_TAKE_CALLS_AS_TEXT) and not self._settings.traits.short_ids
        )
        return replace(reply, text="", calls=calls, native=reply.native if as_text else None)


def _looks_like_call(text: str, offered: Set[str]) -> bool:
    """Whether the text has a call's markup outside code, begins with a call, or ends with one."""
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = (fenced[1] or fenced[2] or "").strip()
        if not (fenced[1] or text.startswith(("{", "[", _OPEN))):
            return False  # a program may well call a function that has a tool's name
    if _MAY_BE_MARKUP.search(text) and _MARKUP.search(_CODE.sub("`", text)):
        return True
    for bare in (_BARE_CALL.match(text), _LAST_LINE_CALL.match(text, text.rfind("\n") + 1)):
        if bare and not offered.isdisjoint(bare.groups()):
            return True
    return text.startswith("{") and _call(text, offered) is not None


def _recovered(text: str, offered: Set[str], history: Sequence[Message]) -> tuple[ToolCall, ...]:
    """The calls in a text that is nothing but calls to offered tools.

    A call with other text around it may be only an example. A call that also appears in a prompt or
    a result may be a prompt injection that the model is quoting. Neither is recovered.
    """
    bodies = _bodies(text.strip())
    calls = tuple(call for body in bodies if (call := _call(body, offered)))
    return () if len(calls) < len(bodies) or _copied_from_history(bodies, history) else calls


def _bodies(text: str) -> list[str]:
    if not (text.startswith(_OPEN) and text.endswith(_CLOSE)):
        return [text]
    return re.split(rf"{_CLOSE}\s*{_OPEN}", text.removeprefix(_OPEN).removesuffix(_CLOSE))


def _call(body: str, offered: Set[str]) -> ToolCall | None:
    try:
        written = json.loads(body)
    except (ValueError, RecursionError):
        return None
    match written:
        case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
            call = parse_call("", name, argument_text(given))
            # Deferred tools are not among those offered, and are reached through `call_tool`.
            is_tool = name in offered or "call_tool" in offered
            if is_tool and len(written) == 2 and not call.fault:
                return replace(call, repairs=(*call.repairs, "recovered the call from text"))
    return None


def _copied_from_history(bodies: list[str], history: Sequence[Message]) -> bool:
    texts = [message.text for message in history if isinstance(message, Prompt)]
    texts += [
        r.text for message in history if isinstance(message, Results) for r in message.results
    ]
    read = _LAYOUT.sub("", "".join(texts))
    return any(_LAYOUT.sub("", body) in read for body in bodies)
