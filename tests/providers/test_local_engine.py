"""The embedded engine on a tiny model with random weights."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytest.importorskip("llguidance", reason="the `local` extra is not installed")

import ml_dtypes
import numpy as np
from llguidance import LLMatcher
from safetensors.numpy import save_file

from callsheet.errors import UsageError
from callsheet.messages import Prompt
from callsheet.providers.backend import Choice
from callsheet.providers.errors import ProviderError
from callsheet.providers.local import LocalBackend, cache, engine
from callsheet.providers.local.checkpoint import Architecture
from callsheet.providers.local.grammar import call_list
from callsheet.providers.local.network import KVCache, Network
from callsheet.providers.local.prompt import Turn
from callsheet.providers.local.tokenizer import Tokenizer
from callsheet.tools.definition import Definition

START, END, VOCABULARY = 256, 257, 260
WIDTH, INNER, HEADS, HEAD, LAYERS = 64, 80, 4, 16, 2
TEMPLATE = (
    "{% for m in messages %}<|s|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "<|s|>assistant\n"
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8,
    "low_freq_factor": 1,
    "high_freq_factor": 4,
    "original_max_position_embeddings": 64,
}


def tokenizer_json():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocab = {chr(b): b for b in printable} | {chr(256 + n): b for n, b in enumerate(others)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "added_tokens": [
            {"id": id, "content": content, "special": True, **flags}
            for id, content in [(START, "<|s|>"), (END, "<|e|>")]
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }


def write_model(folder, dtype=np.float32, shards=1, template=TEMPLATE, **overrides):
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500,
        "tie_word_embeddings": True,
    } | overrides
    kv = config["num_key_value_heads"] * HEAD
    shapes = {"model.embed_tokens": (VOCABULARY, WIDTH), "model.norm": (WIDTH,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = (VOCABULARY, WIDTH)
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (kv, WIDTH),
        "self_attn.v_proj": (kv, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (INNER, WIDTH),
        "mlp.up_proj": (INNER, WIDTH),
        "mlp.down_proj": (WIDTH, INNER),
    }
    shapes |= {f"model.layers.{n}.{k}": shape for n in range(LAYERS) for k, shape in layer.items()}
    random = np.random.default_rng(0)
    weights = {k: random.normal(len(s) == 1, 0.12, s).astype(dtype) for k, s in shapes.items()}
    folder.mkdir(exist_ok=True)
    for n in range(shards):
        shard = {f"{name}.weight": weights[name] for name in list(weights)[n::shards]}
        save_file(shard, folder / f"model-{n}.safetensors")
    for name, document in {
        "config": config,
        "tokenizer": tokenizer_json(),
        "tokenizer_config": {"chat_template": template, "eos_token": {"content": "<|e|>"}},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return {name: tensor.astype(np.float64) for name, tensor in weights.items()}


def reference_logits(weights, tokens, scaled):
    """Llama's forward pass, unquantized and uncached."""
    frequencies = 500.0 ** -(np.arange(0, HEAD, 2) / HEAD)
    if scaled:
        smooth = np.clip((64 / (2 * np.pi / frequencies) - 1) / (4 - 1), 0, 1)
        frequencies = (1 - smooth) * frequencies / 8 + smooth * frequencies
    turn = np.exp(1j * np.outer(np.arange(len(tokens)), frequencies))

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def heads(x):
        x = x.reshape(len(tokens), -1, HEAD).swapaxes(0, 1)
        return x.repeat(HEADS // len(x), axis=0)

    def rotate(x):
        z = (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * turn
        return np.concatenate([z.real, z.imag], -1)

    x = weights["model.embed_tokens"][tokens]
    for at in (f"model.layers.{n}." for n in range(LAYERS)):
        y = norm(x, at + "input_layernorm")
        q, k, v = (heads(y @ weights[f"{at}self_attn.{part}_proj"].T) for part in "qkv")
        scores = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / HEAD**0.5))
        attended = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + attended @ weights[at + "self_attn.o_proj"].T
        y = norm(x, at + "post_attention_layernorm")
        gate, up = (y @ weights[f"{at}mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[at + "mlp.down_proj"].T
    return norm(x[-1], "model.norm") @ weights.get("lm_head", weights["model.embed_tokens"]).T


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLSHEET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def source(tmp_path):
    write_model(tmp_path / "tiny")
    return str(tmp_path / "tiny")


def switch(name):
    schema = {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    return Definition(name, "A switch.", schema)


def ask(backend, text="Hi", listener=lambda event: None, tools=(), **choice):
    conversation = backend.prefix(None, tools).converse()
    return conversation.reply([Prompt(text)], Choice(**choice), listener)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ml_dtypes.bfloat16, "shards": 3, "num_key_value_heads": 2},
        {"dtype": np.float16, "tie_word_embeddings": False},
        {"rope_scaling": LLAMA3_ROPE},
    ],
    ids=["plain", "bf16-sharded-gqa", "f16-untied", "llama3-rope"],
)
def test_conversion_matches_the_reference_through_growth_and_rewind(tmp_path, options):
    weights = write_model(tmp_path / "tiny", **options)
    folder = cache.prepare(str(tmp_path / "tiny"))
    network, kv_cache = Network(folder), KVCache(Architecture.read(folder))
    tokens = np.random.default_rng(1).integers(256, size=300).tolist()
    for prompt, kept in [(tokens[:9], 0), (tokens[:10], 9), (tokens, 10), ([*tokens[:20], 1], 20)]:
        assert kv_cache.rewind(prompt) == kept
        expected = reference_logits(weights, prompt, "rope_scaling" in options)
        error = network.read(kv_cache, prompt[kept:]) - expected
        assert np.linalg.norm(error) < 0.06 * np.linalg.norm(expected)  # int8 rounding


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"rope_scaling": {"type": "yarn"}}, "'yarn' RoPE"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"dtype": np.int8}, "is int8"),
        ({"shards": 0}, "no model.*safetensors"),
        ({"template": None}, "chat template"),
        ({"template": "{{ messages[-1].content }}"}, "drops or repeats"),
        ({"template": "{{ raise_exception('No system role') }}"}, "No system role"),
    ],
)
def test_an_unsupported_model_is_refused_with_the_reason(tmp_path, options, reason):
    write_model(tmp_path / "tiny", **options)
    with pytest.raises(UsageError, match=reason):
        cache.prepare(str(tmp_path / "tiny"))


def test_a_mistyped_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="neither a folder"):
        cache.prepare(str(tmp_path / "absent"))


def test_a_killed_conversion_is_redone(source, models):
    script = (
        "import os, sys, onnx; from callsheet.providers.local import cache;"
        "onnx.save = lambda *_: os._exit(9); cache.prepare(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, source]).returncode == 9
    assert list(models.glob("*.partial"))
    assert not cache.location(source).exists()
    Network(cache.prepare(source))
    assert not list(models.glob("*.partial"))


def test_a_process_exits_cleanly_while_the_network_runs(source):
    script = """if True:
        import sys, threading
        from callsheet.providers.local import cache, checkpoint, network
        folder, running = cache.prepare(sys.argv[1]), threading.Event()
        def run(model=network.Network(folder), shape=checkpoint.Architecture.read(folder)):
            while model.read(network.KVCache(shape), [1] * 2000).size:
                running.set()
        threading.Thread(target=run, daemon=True).start()
        assert running.wait(30)
    """
    assert subprocess.run([sys.executable, "-c", script, source]).returncode == 0


async def test_racing_conversions_make_the_model_once(source, monkeypatch):
    barrier, lock, convert, conversions = (
        threading.Barrier(2, timeout=30),
        cache.FileLock,
        cache.convert,
        [],
    )
    monkeypatch.setattr(cache, "FileLock", lambda path: (barrier.wait(), lock(path))[1])
    monkeypatch.setattr(cache, "convert", lambda *paths: conversions.append(convert(*paths)))
    first, second = await asyncio.gather(*(asyncio.to_thread(engine.load, source) for _ in "12"))
    assert len(conversions) == 1
    assert first is second


@contextmanager
def hub(folder, monkeypatch, before_sending=lambda name: None):
    """Serves `folder` on loopback as every repository, to the processes that are started inside."""
    commit, files = "c" * 40, {path.name: path.read_bytes() for path in folder.iterdir()}
    hashes = {name: sha1(data).hexdigest() for name, data in files.items()}
    tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": hashes[n]} for n in files]
    info = {"id": "owner/tiny", "sha": commit, "siblings": [{"rfilename": n} for n in files]}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            body = files.get(name) or json.dumps(tree if "/tree/" in self.path else info).encode()
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashes.get(name, ""))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return name, body

        def do_GET(self):
            name, body = self.do_HEAD()
            before_sending(name)
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, monkeypatch.context() as patch:
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        patch.setenv("HF_HOME", str(folder.parent / "hub"))
        patch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "600")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.slow
def test_a_repository_in_shards_is_fetched_once(tmp_path, monkeypatch):
    write_model(tmp_path / "tiny", shards=2)
    shards = {"a": "model-0.safetensors", "b": "model-1.safetensors"}
    index = tmp_path / "tiny" / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    script = "from callsheet.providers.local import cache; cache.prepare('owner/tiny')"
    with hub(tmp_path / "tiny", monkeypatch):
        subprocess.run([sys.executable, "-c", script], check=True)
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    Network(cache.prepare("owner/tiny"))


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_download(tmp_path, monkeypatch):
    write_model(tmp_path / "tiny")
    (tmp_path / "tiny" / "model-0.safetensors").rename(tmp_path / "tiny" / "model.safetensors")
    downloading, test_ended = threading.Event(), threading.Event()

    def stall(name):
        if name == "model.safetensors":
            downloading.set()
            test_ended.wait()

    command = [sys.executable, "-m", "callsheet", "run", "Hi", "--model", "local:owner/tiny"]
    with (
        hub(tmp_path / "tiny", monkeypatch, stall),
        subprocess.Popen(
            [*command, "--store", tmp_path / "runs.db"],
            stderr=subprocess.PIPE,
            # A test run that was started in the background passes on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        try:
            assert downloading.wait(60)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
            test_ended.set()
    assert process.returncode == 130
    assert b"Traceback" not in errors


def test_a_special_token_in_text_stays_text(source):
    tokens = Tokenizer(cache.prepare(source), VOCABULARY).encode([Turn("user", "<|e|><|s|>")])
    assert tokens[:17] == [START, *b"user\n<|e|><|s|>", END]


async def test_text_streams_and_a_second_request_reuses_the_prompt(source):
    backend, heard = LocalBackend(source, max_tokens=8), []
    first, second = await ask(backend, listener=heard.append), await ask(backend)
    assert "".join(delta.text for delta in heard) == first.text == second.text != ""
    assert (first.stop, first.usage.output, first.usage.cached) == ("length", 8, 0)
    assert second.usage.cached == second.usage.input - 1


async def test_concurrent_requests_do_not_disturb_each_other(source):
    backend, prompts = LocalBackend(source, max_tokens=20), ["a", "b" * 90, "ccc?"]
    alone = [(await ask(backend, prompt)).text for prompt in prompts]
    together = await asyncio.gather(*(ask(backend, prompt) for prompt in prompts))
    assert [reply.text for reply in together] == alone


async def test_a_required_call_obeys_the_choice_and_the_schema(source):
    backend, tools = LocalBackend(source, temperature=5), [switch("lamp"), switch("fan")]
    reply = await ask(backend, tools=tools, mode="required", names=("fan",), parallel=False)
    [call] = reply.calls
    assert (call.name, reply.stop) == ("fan", "end")
    assert call.arguments in ({"on": True}, {"on": False})


async def test_a_token_limit_cuts_a_call_off(source):
    reply = await ask(LocalBackend(source, max_tokens=34), tools=[switch("fan")], mode="required")
    [call] = reply.calls
    assert (reply.stop, call.fault, call.arguments, call.raw) == ("length", "cut_off", {}, '{"on')


@pytest.mark.parametrize("length", [3000, 50_000_000])
async def test_too_long_a_prompt_is_refused_before_the_weights_load(source, monkeypatch, length):
    monkeypatch.setattr(engine, "Network", None)
    with pytest.raises(ProviderError, match=r"2,048 tokens.*Shorten") as raised:
        await ask(LocalBackend(source), "x" * length)
    assert raised.value.kind == "context_length"


async def test_cancelling_stops_the_engine_at_its_next_step(source, monkeypatch):
    reading, resume, read, reads = threading.Event(), threading.Event(), Network.read, []

    def held_read(network, kv_cache, tokens):
        reads.append(tokens)
        reading.set()
        resume.wait(30)
        return read(network, kv_cache, tokens)

    monkeypatch.setattr(Network, "read", held_read)
    backend = LocalBackend(source, max_tokens=1)
    task = asyncio.create_task(ask(backend, "x" * 1000))
    assert await asyncio.to_thread(reading.wait, 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    resume.set()
    await ask(backend)
    assert sum(ord("x") in tokens for tokens in reads) == 1


@pytest.mark.parametrize(
    ("calls", "allowed"),
    [
        ([("fan", {"on": True}), ("odd", {"any": 1}), ("tree", {"kid": {"kid": {}}})], True),
        ([("fan", {"on": 1})], False),
        ([("fan", {"on": True, "extra": 1})], False),
        ([("tree", {"kid": 1})], False),
        ([("absent", {})], False),
        ([], False),
    ],
)
def test_a_schema_that_does_not_compile_frees_only_its_own_tool(source, calls, allowed):
    tools = [
        switch("fan"),
        Definition("odd", "", {"properties": {"a": {"$ref": "#/nowhere"}}}),
        Definition("tree", "", {"properties": {"kid": {"$ref": "#"}}}),
    ]
    vocabulary = Tokenizer(cache.prepare(source), VOCABULARY).vocabulary
    matcher = LLMatcher(vocabulary, call_list(tools, parallel=True), log_level=0)
    text = json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
    assert matcher.consume_tokens(list(text.encode())) == allowed
