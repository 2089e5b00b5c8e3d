"""Keys and headers on each attempt, the environment, proxies, certificates and refused fields."""

import socket
import ssl
import threading
from types import SimpleNamespace

import pytest
from wire import KEY, Server, anthropic_reply, chat_reply, error

from callsheet import Model, ProviderError, UsageError
from callsheet.providers.http import network, transport

CHAT = "openai-chat"


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_DELAY", 0.001)


def header(server, name):
    return [request.headers[name] for request in server.requests]


@pytest.mark.parametrize("is_async", [False, True])
async def test_functions_are_asked_on_each_attempt_and_never_block_the_loop(is_async):
    threads = []

    def counting(make):
        numbers = iter(range(9))

        def plain():
            threads.append(threading.current_thread())
            return make(next(numbers))

        async def awaited():
            return plain()

        return awaited if is_async else plain

    key, headers = counting(lambda n: f"k{n}"), counting(lambda n: {"X-Try": str(n)})
    with Server(error(503), chat_reply()) as server:
        await server.model(CHAT, api_key=key, headers=headers).areply("Hi")
    assert header(server, "Authorization") == ["Bearer k0", "Bearer k1"]
    assert header(server, "X-Try") == ["0", "1"]
    assert (threading.current_thread() in threads) == is_async


@pytest.mark.parametrize(("keys", "requests"), [("aaa", 1), ("abc", 2)])
def test_a_refused_key_is_replaced_once_if_there_is_another(keys, requests):
    with Server(*[error(401)] * 3) as server, pytest.raises(ProviderError) as caught:
        server.model(CHAT, api_key=iter(keys).__next__).reply("Hi")
    assert (caught.value.kind, len(server.requests)) == ("auth", requests)


@pytest.mark.parametrize(
    ("fault", "kind", "calls"),
    [(KeyError("vault"), "auth", 1), (OSError("vault"), "connection", 4)],
)
def test_a_key_function_that_fails_is_named(fault, kind, calls):
    asked = []

    def key():
        asked.append(1)
        raise fault

    with Server() as server, pytest.raises(ProviderError, match=r"No credentials.*vault") as caught:
        server.model(CHAT, api_key=key).reply("Hi")
    assert (caught.value.kind, len(asked), server.requests) == (kind, calls, [])


def test_a_key_function_that_hangs_is_timed_out():
    release = threading.Event()
    with Server() as server, pytest.raises(ProviderError, match="credentials stalled"):
        server.model(CHAT, api_key=release.wait, timeout=0.02, retries=0).reply("Hi")
    release.set()


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("api_key", b"secret"),
        ("api_key", "secret\nX: y"),
        ("headers", ["secret"]),
        ("headers", {"X": "secret\r\nY: z"}),
        ("headers", {"X: secret": "y"}),
        ("headers", {"X": 1}),
        ("headers", {"Content-Length": "1"}),
    ],
)
def test_what_cannot_be_a_header_is_refused_and_not_quoted(option, value, as_function):
    with Server() as server, pytest.raises(UsageError) as caught:
        server.model(CHAT, **{option: (lambda: value) if as_function else value}).reply("Hi")
    assert "secret" not in str(caught.value)
    assert server.requests == []


def test_headers_replace_ours_and_the_environments_but_betas_add_up(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a:b\nX-Gateway: old\n")
    headers = {"x-gateway": "new", "authorization": "Basic abc", "Anthropic-Beta": "mine"}
    with Server(anthropic_reply("Hi")) as server:
        name = "anthropic:claude-sonnet-5-6"
        Model(name, base_url=server.url, api_key=KEY, headers=headers).reply("Hi")
    sent = server.requests[0].headers
    found = [sent.get_all(name) for name in ("X-Team", "X-Gateway", "Authorization")]
    assert found == [["a:b"], ["new"], ["Basic abc"]]
    assert sent["anthropic-beta"] == "thinking-binding-controls-2026-08-01,mine"


def test_openais_variables_go_only_to_openai(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project")
    with Server(chat_reply("Hi"), chat_reply("Hi")) as server:
        server.model(CHAT).reply("Hi")
        server.model("groq").reply("Hi")
    assert header(server, "OpenAI-Organization") == ["org", None]
    assert header(server, "OpenAI-Project") == ["project", None]


def test_a_secret_header_is_not_repeated_in_an_error():
    with Server(error(403, f"Bad {KEY}")) as server, pytest.raises(ProviderError) as caught:
        server.model(CHAT, api_key="", headers={"X-Gateway-Key": KEY}).reply("Hi")
    assert "Bad [key]" in str(caught.value)


def test_a_token_in_the_environment_is_read_again_for_the_same_server(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "first")
    with Server(*[anthropic_reply("Hi")] * 2) as server:
        model = Model("anthropic:m", base_url=server.url)
        monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "second")
        model.reply("Hi")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{server.url}/other")
        model.reply("Hi")
    assert header(server, "Authorization") == ["Bearer second", "Bearer first"]


def test_a_local_server_is_reached_directly_and_a_proxys_answer_names_it(monkeypatch):
    with Server(chat_reply("Direct")) as server, Server(error(403, "Forbidden")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:hunter2@"))
        monkeypatch.setenv("no_proxy", "")
        assert server.model("ollama").reply("Hi").text == "Direct"
        with pytest.raises(ProviderError, match="NO_PROXY") as caught:
            server.model(CHAT).reply("Hi")
    assert f"proxy {proxy.url.removeprefix('http://')} " in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_is_named_and_can_be_trusted_later(monkeypatch, variable):
    with Server(chat_reply("Hello")).with_tls() as (server, pem):
        with pytest.raises(ProviderError, match=r"not trusted.*SSL_CERT_FILE") as caught:
            server.model(CHAT).reply("Hi")
        assert not caught.value.retryable
        monkeypatch.setenv(variable, pem)
        with server.model(CHAT) as model:
            assert model.reply("Hi").text == "Hello"


def test_macos_verifies_with_the_systems_own_store(monkeypatch, tmp_path):
    import truststore

    monkeypatch.setattr(network, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))  # so that no cached context is returned
    context = network.tls_context()
    assert isinstance(context, truststore.SSLContext)
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


def test_connections_are_kept_alive(monkeypatch):
    made, make = [], network.keepalive_socket
    monkeypatch.setattr(network, "keepalive_socket", lambda a: made.append(make(a)) or made[-1])
    with Server(chat_reply("Hi")) as server, server.model(CHAT) as model:
        model.reply("Hi")
        assert made[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize("extra", [None, {"stream_options": None}])
@pytest.mark.parametrize("status", [400, 422])
def test_a_refused_field_of_ours_is_left_out_from_then_on(extra, status):
    refusal = error(status, 'json: unknown field "stream_options"')
    with Server(refusal, chat_reply("A"), chat_reply("B")) as server:
        model = server.model(CHAT, extra=extra)
        assert [model.reply("Hi").text for _ in "AB"] == ["A", "B"]
    assert ["stream_options" in body for body in server.bodies] == [True, False, False]


@pytest.mark.parametrize(("extra", "requests"), [(None, 2), ({"stream_options": {"a": 1}}, 1)])
def test_backing_down_ends_and_never_drops_the_users_field(extra, requests):
    with Server(*[error(400, "stream_options")] * 3) as server, pytest.raises(ProviderError):
        server.model(CHAT, extra=extra).reply("Hi")
    assert len(server.requests) == requests
