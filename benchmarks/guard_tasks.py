"""Real tasks through the guard, and how often it asks: python benchmarks/guard_tasks.py

The official TypeScript and Python clients are the hosts, on both revisions of the protocol. Behind
the guard are the filesystem, git, memory and Playwright servers, under the policy that `callsheet
policy` prints, unedited. The calls are scripted, and the user accepts every question. The browser
visits only a page that this script serves on loopback.

It needs git, Node.js, chromium, the packages in `NPM` under the folder CALLSHEET_NPM, and
`mcp-server-git` on the PATH. The exit code is 1 if a task fails, if a local read asks, or if a
write after the web page does not.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml
from harness.markdown import table
from mcp import Client, StdioServerParameters, types

NPM = {
    "files": "@modelcontextprotocol/server-filesystem",
    "memory": "@modelcontextprotocol/server-memory",
    "web": "@playwright/mcp",
    "host": "@modelcontextprotocol/client",
}
REVISIONS = ("2025-11-25", "2026-07-28")
CALLSHEET = [sys.executable, "-m", "callsheet"]
PAGE = b"""<title>Releases</title><h1>The latest release is 4.2</h1>
<form action="/subscribe"><input id="name" name="name"><button id="go">Subscribe</button></form>"""


def tasks(repo, url):
    """By task, its calls: the tool, its arguments, and what its result has to contain."""
    git, readme = {"repo_path": str(repo)}, str(repo / "README.md")
    ada = {"name": "Ada", "entityType": "person", "observations": ["maintains the parser"]}
    parser = {"name": "parser", "entityType": "module", "observations": []}
    owns = {"from": "Ada", "to": "parser", "relationType": "owns"}
    fix = [{"oldText": "Helo", "newText": "Hello"}]
    news = str(repo / "docs" / "release.md")
    return {
        "Fix a typo in a file": [
            ("files_list_directory", {"path": str(repo)}, "README.md"),
            ("files_search_files", {"path": str(repo), "pattern": "*.md"}, "README.md"),
            ("files_read_text_file", {"path": readme}, "Helo"),
            ("files_edit_file", {"path": readme, "edits": fix}, "+Hello"),
            ("files_create_directory", {"path": str(repo / "docs")}, ""),
            ("files_read_text_file", {"path": readme}, "Hello"),
        ],
        "Commit it on a branch": [
            ("git_git_status", git, "README.md"),
            ("git_git_diff_unstaged", git, "+Hello"),
            ("git_git_create_branch", git | {"branch_name": "typo"}, ""),
            ("git_git_checkout", git | {"branch_name": "typo"}, ""),
            ("git_git_add", git | {"files": ["README.md"]}, ""),
            ("git_git_commit", git | {"message": "Fix a typo"}, ""),
            ("git_git_log", git, "Fix a typo"),
        ],
        "Remember who owns a module": [
            ("memory_search_nodes", {"query": "Ada"}, ""),
            ("memory_create_entities", {"entities": [ada, parser]}, "Ada"),
            ("memory_create_relations", {"relations": [owns]}, "owns"),
            ("memory_read_graph", {}, "owns"),
        ],
        "Read a page and fill in its form": [
            ("web_browser_navigate", {"url": url}, "Releases"),
            ("web_browser_snapshot", {}, "4.2"),
            ("web_browser_take_screenshot", {"type": "png", "scale": "css"}, "image"),
            ("web_browser_type", {"target": "#name", "text": "Ada"}, ""),
            ("web_browser_click", {"target": "#go"}, "subscribe?name=Ada"),
        ],
        "Commit what the page said": [
            ("files_directory_tree", {"path": str(repo / "docs")}, ""),
            ("files_write_file", {"path": news, "content": "4.2\n"}, ""),
            ("git_git_status", git, "docs"),
            ("git_git_add", git | {"files": ["docs/release.md"]}, ""),
            ("git_git_commit", git | {"message": "Note the release"}, ""),
            ("git_git_show", git | {"revision": "HEAD"}, "+4.2"),
            ("memory_open_nodes", {"names": ["Ada"]}, "maintains"),
        ],
    }


@contextmanager
def website():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(PAGE)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def prepare(folder, npm):
    """A repository, and the file that lists the servers."""
    (repo := folder / "repo").mkdir()
    (repo / "README.md").write_text("Helo, world.\n")
    identity = [["config", "user.name", "Test"], ["config", "user.email", "test@example.com"]]
    for words in (["init", "-q"], *identity, ["add", "."], ["commit", "-qm", "Begin"]):
        subprocess.run(["git", *words], cwd=repo, check=True)
    package = {name: npm / "node_modules" / path for name, path in NPM.items()}
    browser = ["--headless", "--isolated", "--no-sandbox", "--executable-path"]
    patience = ["--timeout-action", "60000"]  # for a busy machine
    servers = {
        "files": {"command": "node", "args": [package["files"] / "dist/index.js", repo]},
        "git": {"command": "mcp-server-git", "args": ["--repository", repo]},
        "memory": {
            "command": "node",
            "args": [package["memory"] / "dist/index.js"],
            "env": {"MEMORY_FILE_PATH": folder / "memory.jsonl"},
        },
        "web": {
            "command": "node",
            "args": [package["web"] / "cli.js", *patience, *browser, shutil.which("chromium")],
            "cwd": folder,
        },
    }
    (config := folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}, default=str))
    return repo, config


def typescript_host(job, npm):
    """A job has the guard's `command`, a `revision` and `calls`. A report has their `results`."""
    script = (Path(__file__).parent / "harness" / "mcp_host.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", script]  # so that it imports from `npm`
    return json.loads(subprocess.check_output(command, input=json.dumps(job).encode(), cwd=npm))


def python_host(job, _):
    questions, results = [], []

    async def accept(_, question):
        questions.append(question)
        return types.ElicitResult(action="accept")

    async def run():
        program, *args = job["command"]
        guard = StdioServerParameters(command=program, args=args, env=dict(os.environ))
        mode = "legacy" if job["revision"] < "2026" else job["revision"]
        async with Client(guard, mode=mode, elicitation_callback=accept) as host:
            await host.list_tools()
            for name, arguments in job["calls"]:
                questions.clear()
                result = await host.call_tool(name, arguments)
                text = "\n".join(getattr(block, "text", block.type) for block in result.content)
                results.append({"asked": len(questions), "failed": result.is_error, "text": text})
            return {"revision": host.protocol_version, "results": results}

    return asyncio.run(run())


HOSTS = {"TypeScript": typescript_host, "Python": python_host}


def trial(host, revision, npm, url):
    """The calls and the questions by kind of call, and whatever went wrong."""
    with tempfile.TemporaryDirectory() as scratch:
        repo, config = prepare(folder := Path(scratch).resolve(), npm)
        policy = folder / "policy.yaml"
        policy.write_bytes(subprocess.check_output([*CALLSHEET, "policy", config]))
        files = ["--mcp", config, "--policy", policy, "--store", folder / "runs.db"]
        steps = [(task, *call) for task, calls in tasks(repo, url).items() for call in calls]
        job = {
            "command": [*CALLSHEET, "serve", *map(str, files)],
            "revision": revision,
            "calls": [(name, arguments) for _, name, arguments, _ in steps],
        }
        report = HOSTS[host](job, npm)
        declared = yaml.safe_load(policy.read_bytes())["servers"]
    faults = [] if report["revision"] == revision else [f"it spoke {report['revision']}"]
    calls, asked, has_browsed = Counter(), Counter(), False
    for (task, name, _, expected), result in zip(steps, report["results"], strict=True):
        server, _, tool = name.partition("_")
        if declared[server]["tools"][tool]["effect"] == "read":
            kind = "Web reads" if server == "web" else "Local reads"
        else:
            kind = "Writes after it" if has_browsed else "Writes before the page"
        has_browsed |= server == "web"
        calls[kind] += 1
        asked[kind] += result["asked"]
        if result["failed"] or expected not in result["text"]:
            faults.append(f"{task}: {name} gave {result['text']!r}")
        if result["asked"] != (kind == "Writes after it"):
            faults.append(f"{task}: {name} asked {result['asked']} times")
    return calls, asked, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", nargs="+", choices=HOSTS, default=list(HOSTS))
    parser.add_argument("--revisions", nargs="+", choices=REVISIONS, default=REVISIONS)
    given, npm = parser.parse_args(), Path(os.environ.get("CALLSHEET_NPM", "")).resolve()
    missing = [path for path in NPM.values() if not (npm / "node_modules" / path).is_dir()]
    missing += [name for name in ("git", "chromium", "mcp-server-git") if not shutil.which(name)]
    if missing:
        parser.error(f"install {', '.join(missing)}. CALLSHEET_NPM names the folder for npm's")
    kinds = ["Local reads", "Web reads", "Writes before the page", "Writes after it"]
    rows, has_failed = [], False
    with website() as url:
        for host, revision in ((h, r) for h in given.hosts for r in given.revisions):
            calls, asked, faults = trial(host, revision, npm, url)
            for fault in faults:
                print(f"{host}, {revision}: {fault}", file=sys.stderr)
            has_failed |= bool(faults)
            counts = [f"{asked[kind]} of {calls[kind]}" for kind in kinds]
            rows.append([host, revision, *counts, f"{asked.total() / calls.total():.2f}"])
    print(table(["Host", "Revision", *kinds, "Approvals per call"], rows))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
