"""Each cloud's requests beside its own SDK's, with credentials from files and loopback servers."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlsplit

import pytest
from wire import KEY, Server, anthropic_reply, error, whole
from wire_gemini import gemini_reply
from wire_responses import responses_reply

from callsheet import Document, Model, ProviderError, ProviderTool, Reply, UsageError
from callsheet.messages import Usage
from callsheet.prices import cost
from callsheet.providers.clouds import azure
from callsheet.providers.presets import preset_for

NOVA, CLAUDE, GEMINI = "us.amazon.nova-2-lite-v1:0", "claude-haiku-4-5@20251001", "gemini-3.8-flash"
ARN = "arn:aws:bedrock:eu-west-1:000000000000:application-inference-profile/abc"
HI = [{"role": "user", "content": "Hi"}]
DONE = {"role": "assistant", "content": [{"text": "Done."}]}
CONVERSED = whole({"output": {"message": DONE}, "stopReason": "end_turn"})
CACHED = {"cache_control": {"type": "ephemeral"}}
METADATA_SWITCHES = {"AWS_EC2_METADATA_DISABLED", "AZURE_TOKEN_CREDENTIALS"}  # see conftest.py
PREFIXES = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_", "ANTHROPIC_", "AZURE_", "OPENAI_")


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch, tmp_path):
    """No variable or file of this machine is read, and no other host can be looked up."""
    for name in os.environ.keys() - METADATA_SWITCHES:
        if name.startswith(PREFIXES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "BOTO_CONFIG",
        "CLOUDSDK_CONFIG",
    ):
        monkeypatch.setenv(name, str(tmp_path / name))
    look_up = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def env(monkeypatch):
    return lambda **variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.fixture
def aws_keys(env, monkeypatch):
    env(AWS_REGION="eu-west-1", AWS_ACCESS_KEY_ID="AKIADUMMY", AWS_SECRET_ACCESS_KEY="dummy")
    env(AWS_SESSION_TOKEN="dummy-session-token")
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2026, 1, 2))


def ask(name, server, **options):
    with Model(name, base_url=server.url, **{"stream": False, **options}) as model:
        return model.reply("Hi")


def assert_same(server, *headers):
    ours, theirs = server.requests
    assert (ours.path, server.bodies[0]) == (theirs.path, server.bodies[1])
    for name in ("Content-Type", *headers):
        assert ours.headers[name] == theirs.headers[name] is not None, name


def send_to_boto(server, model_id, operation, ours=None):
    """With `ours`, boto3 signs our spelling of the JSON, so that the signatures can be compared."""
    import boto3

    def respell(request, **_):
        assert json.loads(request.data) == json.loads(ours.raw)
        request.data = ours.raw

    client = boto3.Session(region_name="eu-west-1").client(
        "bedrock-runtime", endpoint_url=server.url
    )
    if ours:
        client.meta.events.register("before-sign", respell)
    content = [{"text": "Hi"}, {"cachePoint": {"type": "default"}}]
    messages = [{"role": "user", "content": content if model_id == NOVA else content[:1]}]
    response = getattr(client, operation)(
        modelId=model_id, messages=messages, inferenceConfig={"maxTokens": 9}
    )
    if "stream" in response:
        response["stream"].close()
    client.close()


@pytest.mark.slow
@pytest.mark.parametrize("model_id", [NOVA, ARN])
@pytest.mark.parametrize("stream", [False, True])
def test_converse_is_signed_as_boto3_signs_it(aws_keys, model_id, stream):
    with Server(CONVERSED, CONVERSED) as server:
        ask(f"bedrock:{model_id}", server, max_tokens=9, stream=stream)
        operation = "converse_stream" if stream else "converse"
        send_to_boto(server, model_id, operation, server.requests[0])
    assert_same(server, "Authorization", "X-Amz-Date", "X-Amz-Security-Token")


@pytest.mark.slow
def test_a_bedrock_api_key_is_sent_as_boto3_sends_it(env):
    """boto3 sends a bearer token only over TLS."""
    with Server(CONVERSED, CONVERSED).with_tls() as (server, authority):
        env(AWS_BEARER_TOKEN_BEDROCK=KEY, AWS_CA_BUNDLE=authority)
        ask(f"bedrock:{NOVA}", server, max_tokens=9)
        send_to_boto(server, NOVA, "converse")
    assert_same(server, "Authorization")


@pytest.mark.slow
def test_messages_on_bedrock_agrees_with_anthropics_sdk(aws_keys):
    from anthropic import AnthropicBedrockMantle
    from anthropic._cloud_clients.aws._auth import get_auth_headers

    name = "anthropic.claude-haiku-4-5"
    with Server(*[anthropic_reply("Done.", stream=False)] * 2) as server:
        ask(f"bedrock-messages:{name}", server, max_tokens=9)
        with AnthropicBedrockMantle(base_url=server.url) as sdk:
            sdk.messages.create(model=name, max_tokens=9, messages=HI, **CACHED)
    assert_same(server, "anthropic-version", "X-Amz-Date", "X-Amz-Security-Token")
    ours, theirs = server.requests
    scopes = [request.headers["Authorization"].partition(",")[0] for request in (ours, theirs)]
    assert scopes[0] == scopes[1]
    # The SDK signs telemetry headers of its own too, so its signer is given what we sent.
    signed = get_auth_headers(
        method="POST",
        url=server.url + ours.path,
        headers={name: ours.headers[name] for name in ("Content-Type", "anthropic-version")},
        data=ours.raw,
        region="eu-west-1",
        service_name="bedrock-mantle",
        **dict.fromkeys(["aws_access_key", "aws_secret_key", "aws_session_token", "profile"]),
    )
    assert ours.headers["Authorization"] == signed["Authorization"]


def key_ids(server):
    return [r.headers["Authorization"].partition("=")[2].partition("/")[0] for r in server.requests]


def assumed(key_id, minutes):
    expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
    keys = f"<AccessKeyId>{key_id}</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey>"
    keys += f"<SessionToken>dummy</SessionToken><Expiration>{expiry}</Expiration>"
    result = "AssumeRoleWithWebIdentityResult"
    xml = f"<Response><{result}><Credentials>{keys}</Credentials></{result}></Response>"
    return type(CONVERSED)([xml.encode()], content_type="text/xml")


@pytest.mark.slow
def test_a_roles_keys_are_renewed_as_they_run_out(env, tmp_path):
    (tmp_path / "token").write_text("dummy")
    with Server(assumed("OLD", 1), assumed("NEW", 60)) as sts, Server(*[CONVERSED] * 3) as server:
        env(AWS_REGION="eu-west-1", AWS_ENDPOINT_URL=sts.url, AWS_ROLE_ARN=ARN)
        env(AWS_WEB_IDENTITY_TOKEN_FILE=str(tmp_path / "token"))
        with Model(f"bedrock:{NOVA}", base_url=server.url) as model:
            for _ in range(3):
                model.reply("Hi")
    assert (key_ids(server), len(sts.requests)) == (["OLD", "NEW", "NEW"], 2)


def test_keys_that_expired_are_read_again_from_the_profile(env, tmp_path):
    def log_in(key_id):
        text = f"[work]\naws_access_key_id={key_id}\naws_secret_access_key=dummy\n"
        (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(text)

    (tmp_path / "AWS_CONFIG_FILE").write_text("[profile work]\nregion=ap-south-1\n")
    env(AWS_PROFILE="work")
    log_in("OLD")
    expired = whole({"message": "The security token included in the request is expired"}, 403)
    with (
        Server(CONVERSED, expired, CONVERSED, expired) as server,
        Model(f"bedrock:{NOVA}", base_url=server.url) as model,
    ):
        model.reply("Hi")
        log_in("NEW")
        assert model.reply("Hi").text == "Done."
        with pytest.raises(ProviderError, match="expired"):
            model.reply("Hi")
    assert key_ids(server) == ["OLD", "OLD", "NEW", "NEW"]
    assert "/ap-south-1/bedrock/" in server.requests[0].headers["Authorization"]


def test_an_error_does_not_repeat_the_session_token(aws_keys):
    echo = whole({"message": "Canonical: x-amz-security-token:dummy-session-token"}, 403)
    with Server(echo) as server, pytest.raises(ProviderError, match=r"token:\[key\]"):
        ask(f"bedrock:{NOVA}", server)


WITHOUT_CREDENTIALS = """
import sys
from callsheet import Model, ProviderError
try:
    Model(sys.argv[1], base_url=sys.argv[2], retries=0).reply("Hi")
except ProviderError as error:
    print(error.kind)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"bedrock:{NOVA}", f"vertex:{GEMINI}"])
def test_no_test_asks_a_metadata_service(env, name):
    """A loopback server stands in for the service. Its address is read on import."""
    with Server() as metadata, Server() as server:
        host = urlsplit(metadata.url).netloc
        env(AWS_EC2_METADATA_SERVICE_ENDPOINT=metadata.url, AWS_REGION="eu-west-1")
        env(GCE_METADATA_HOST=host, GCE_METADATA_IP=host, GOOGLE_CLOUD_PROJECT="p")
        command = [sys.executable, "-c", WITHOUT_CREDENTIALS, name, server.url]
        assert subprocess.check_output(command, text=True, timeout=40).strip() == "auth"
    assert metadata.requests == server.requests == []


def test_what_is_missing_is_named(env, monkeypatch):
    with Server(CONVERSED) as server:
        with pytest.raises(UsageError, match="AWS_REGION"):
            ask(f"bedrock:{NOVA}", server)
        env(AWS_REGION="eu-west-1")
        with pytest.raises(ProviderError, match="No AWS credentials") as caught:
            ask(f"bedrock:{NOVA}", server)
        assert (caught.value.kind, server.requests) == ("auth", [])
        with pytest.raises(UsageError, match="GOOGLE_CLOUD_PROJECT"):
            ask(f"vertex:{GEMINI}", server, api_key=KEY)
        monkeypatch.setitem(sys.modules, "botocore", None)
        with pytest.raises(UsageError, match=r"\[aws\]"):
            ask(f"bedrock:{NOVA}", server)
        assert ask(f"bedrock:{NOVA}", server, api_key="").text == "Done."


@pytest.mark.parametrize(
    ("provider", "model", "place", "url"),
    [
        ("bedrock", NOVA, "eu-west-1", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ("bedrock-messages", "m", "us-east-1", "bedrock-mantle.us-east-1.api.aws/anthropic"),
        ("vertex", GEMINI, "", "aiplatform.googleapis.com/v1beta1/projects/p/locations/global"),
        ("vertex", CLAUDE, "eu", "aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu"),
        ("vertex", CLAUDE, "a-b1", "a-b1-aiplatform.googleapis.com/v1/projects/p/locations/a-b1"),
    ],
)
def test_the_region_decides_the_address(env, provider, model, place, url):
    """Addresses are only parsed here."""
    env(AWS_DEFAULT_REGION=place, GOOGLE_CLOUD_LOCATION=place, GOOGLE_CLOUD_PROJECT="p")
    preset = preset_for(provider, model)
    assert preset.endpoint(None, KEY).url == urlsplit(f"https://{url}")
    env(AWS_DEFAULT_REGION="a.test/", GOOGLE_CLOUD_LOCATION="a.test/")
    with pytest.raises(UsageError, match=r"region|location"):
        preset.endpoint(None, KEY)


def token(value, seconds=3600):
    return whole({"access_token": value, "expires_in": seconds})


@pytest.fixture
def google_tokens(env, tmp_path):
    """A service account whose tokens come from the server that is returned."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = rsa.generate_private_key(65537, 1024).private_bytes(
        *formats, serialization.NoEncryption()
    )
    with Server() as server:
        account = {"type": "service_account", "client_email": "a@p.test", "project_id": "p"}
        account |= {"private_key": key.decode(), "token_uri": server.url}
        (tmp_path / "account.json").write_text(json.dumps(account))
        env(GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "account.json"))
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_claude_on_vertex_agrees_with_anthropics_sdk(google_tokens, env, stream):
    from anthropic import AnthropicVertex

    google_tokens.script += [token("dummy")] * 2
    with Server(*[anthropic_reply("Done.", stream=False)] * 2) as server:
        env(CLOUD_ML_REGION="us-east5", ANTHROPIC_VERTEX_PROJECT_ID="other")
        env(ANTHROPIC_VERTEX_BASE_URL=f"{server.url}/v1")
        with Model(f"vertex:{CLAUDE}", max_tokens=9, stream=stream) as model:
            model.reply("Hi")
        with AnthropicVertex() as sdk:
            options = CACHED | ({"stream": True} if stream else {})
            sdk.messages.create(model=CLAUDE, max_tokens=9, messages=HI, **options)
    assert_same(server, "Authorization")
    assert [request.headers["anthropic-version"] for request in server.requests] == [None, None]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_gemini_on_vertex_agrees_with_googles_sdk(google_tokens, env, stream):
    from google import genai

    google_tokens.script += [token("dummy")] * 2
    env(GOOGLE_CLOUD_QUOTA_PROJECT="payer")
    with Server(*[gemini_reply("Done.", stream=stream)] * 2) as server:
        ask(f"vertex:{GEMINI}", server, max_tokens=9, stream=stream)
        where = {"project": "p", "location": "global", "http_options": {"base_url": server.url}}
        with genai.Client(vertexai=True, **where) as sdk:
            generate = sdk.models.generate_content_stream if stream else sdk.models.generate_content
            list(generate(model=GEMINI, contents="Hi", config={"max_output_tokens": 9}))
    assert_same(server, "Authorization", "x-goog-user-project")


@pytest.mark.parametrize(
    "name", [f"vertex:{CLAUDE}", f"vertex:{GEMINI}", "bedrock-messages:claude"]
)
def test_a_pdf_is_sent_as_to_the_models_maker(env, name):
    env(GOOGLE_CLOUD_PROJECT="p")
    maker, reply = ("gemini", gemini_reply) if GEMINI in name else ("anthropic", anthropic_reply)
    with Server(reply("Done."), reply("Done.")) as server:
        for written in (name, f"{maker}:{name.partition(':')[2]}"):
            with Model(written, base_url=server.url, api_key=KEY) as model:
                model.reply(["Read", Document(b"%PDF-1.7", "application/pdf")])
    ours, makers = (body.get("messages") or body["contents"] for body in server.bodies)
    assert ours == makers and "application/pdf" in str(ours)


def bearers(server):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in server.requests]


@pytest.mark.slow
async def test_a_google_token_is_renewed_once_when_it_expires_or_is_refused(google_tokens):
    google_tokens.script += [token("a", 1), token("b"), token("c")]
    with Server(*[gemini_reply("Done.")] * 4, error(401), gemini_reply("Done.")) as server:
        async with Model(f"vertex:{GEMINI}", base_url=server.url) as model:
            await model.areply("Hi")
            await asyncio.gather(*(model.areply("Hi") for _ in range(3)))
            await model.areply("Hi")
    assert bearers(server) == ["a", "b", "b", "b", "b", "c"]


@pytest.mark.slow
def test_entra_agrees_with_openais_sdk_and_is_renewed(env, monkeypatch):
    """The token comes from a loopback server in the role of App Service's identity endpoint."""
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider
    from openai import OpenAI

    def entra(value, seconds):
        return whole({"access_token": value, "expires_on": int(time.time()) + seconds})

    monkeypatch.setattr(azure, "DOMAINS", ("127.0.0.1",))
    done = responses_reply("Done.", stream=False)
    with (
        Server(entra("a", 1), entra("b", 9000), *[entra("c", 9000)] * 2) as identity,
        Server(done, error(401), done, done) as server,
    ):
        env(IDENTITY_ENDPOINT=identity.url, IDENTITY_HEADER="dummy")
        env(AZURE_TOKEN_CREDENTIALS="ManagedIdentityCredential")
        with Model("azure:mine", base_url=server.url, stream=False) as model:
            model.reply("Hi")
            model.reply("Hi")
        scope = "https://cognitiveservices.azure.com/.default"
        key = get_bearer_token_provider(DefaultAzureCredential(), scope)
        with OpenAI(base_url=f"{server.url}/openai/v1", api_key=key) as sdk:
            sdk.responses.create(**server.bodies[-1])
    assert bearers(server) == ["a", "b", "c", "c"]
    assert len({request.path for request in identity.requests}) == 1
    del server.requests[:2]
    assert_same(server, "Authorization")


def test_no_entra_token_is_fetched_for_another_host_or_beside_a_key(monkeypatch):
    with Server(*[responses_reply("Done.")] * 2) as server:
        ask("azure:mine", server)
        monkeypatch.setattr(azure, "DOMAINS", ("127.0.0.1",))
        ask("azure:mine", server, headers={"api-key": KEY})
    assert [request.headers["Authorization"] for request in server.requests] == [None, None]


@pytest.mark.parametrize("name", ["bedrock-messages:anthropic.claude-opus-5-5", f"vertex:{CLAUDE}"])
def test_a_provider_tool_that_the_cloud_lacks_is_refused(env, name):
    env(GOOGLE_CLOUD_PROJECT="p")
    with Server() as server, pytest.raises(UsageError, match="has no web_fetch"):
        model = Model(name, base_url=server.url, api_key=KEY)
        model.reply("Hi", tools=[ProviderTool("web_fetch")])


def test_models_behind_one_host_have_their_own_origins_and_prices(env):
    env(GOOGLE_CLOUD_PROJECT="p")
    names = [f"bedrock:{NOVA}", "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"]
    names += ["vertex:gemini-2.5-flash", "vertex:claude-sonnet-4-5"]
    with Server(CONVERSED, CONVERSED, gemini_reply("Hi"), anthropic_reply("Hi")) as server:
        origins = [ask(name, server, api_key=KEY).origin for name in names]
    assert len(set(origins)) == len(names)
    for name, origin in zip(names, origins, strict=True):
        reply = Reply(usage=Usage(1000, 1000), model=name.partition(":")[2], origin=origin)
        assert cost([reply]) > Decimal(0), name
