"""Runs the official MCP conformance suite against callsheet, on loopback, and prints the score.

    python scripts/conformance/run.py [SIDE ...] [--only PATTERN] [--suite FOLDER] [--out FOLDER]

It needs Node.js 22 or later, and installs the suite with npm. Only the scenarios that a revision
requires are run. One passes if the suite accepts it and at least one of its checks succeeded. The
exit code is 1 if any fails.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

PACKAGE, VERSION = "@modelcontextprotocol/conformance", "0.2.0-alpha.12"
REVISIONS = ("2025-11-25", "2026-07-28")
HERE = Path(__file__).resolve().parent


@contextmanager
def client(_: Path) -> Iterator[list[str]]:
    """The suite starts the client itself, once for each scenario."""
    command = shlex.join([sys.executable, str(HERE / "client.py")])
    yield ["--command", command, "--timeout", "120000"]


@contextmanager
def server(folder: Path) -> Iterator[list[str]]:
    """The guard, in front of `server.py`, under the policy that `callsheet policy` proposes."""
    servers, policy = folder / "mcp.json", folder / "policy.yaml"
    fixture = {"command": sys.executable, "args": [str(HERE / "server.py")]}
    servers.write_text(json.dumps({"mcpServers": {"fixture": fixture}}))
    callsheet = [sys.executable, "-m", "callsheet"]
    proposed = yaml.safe_load(subprocess.check_output([*callsheet, "policy", servers]))
    proposed["servers"]["fixture"]["prefix"] = False  # the suite calls tools by their own names
    policy.write_text(yaml.safe_dump(proposed))
    files = ["--mcp", servers, "--policy", policy, "--store", folder / "runs.db"]
    command = [*callsheet, "serve", *files, "--client", "suite", "--http", "--port", "0"]
    env = os.environ | {"CALLSHEET_TOKEN": "", "NO_COLOR": "1"}
    log = folder / "guard.log"
    with log.open("wb") as stderr, subprocess.Popen(command, env=env, stderr=stderr) as guard:
        try:
            while not (url := re.search(r"Serving at (\S+)\n", log.read_text())):
                if guard.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield ["--url", url[1]]
        finally:
            guard.terminate()


# By the suite's name for a side, what sets it up in a scratch folder and gives the suite's options.
SIDES: dict[str, Callable[[Path], AbstractContextManager[list[str]]]] = {
    "client": client,
    "server": server,
}


def install(folder: Path) -> Path:
    """The suite's package in `folder`, installed if it is not there yet."""
    package = folder / "node_modules" / PACKAGE
    manifest = package / "package.json"
    if not (manifest.exists() and json.loads(manifest.read_bytes())["version"] == VERSION):
        flags = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
        command = ["npm", "install", "--prefix", str(folder), *flags, f"{PACKAGE}@{VERSION}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return package


def failure_of(command: list[str], out: Path) -> str | None:
    """Run one scenario, and return why it failed, or `None` if it passed."""
    out.mkdir(parents=True)
    with (out / "suite.log").open("wb") as log:
        code = subprocess.run([*command, "-o", str(out)], stdout=log, stderr=log).returncode
    checks = [check for file in out.rglob("checks.json") for check in json.loads(file.read_bytes())]
    if failed := [check for check in checks if check["status"] == "FAILURE"]:
        return f"{failed[0]['id']}: {failed[0].get('errorMessage') or failed[0]['description']}"
    if not any(check["status"] == "SUCCESS" for check in checks):
        return "no check succeeded"
    return f"the suite exited with {code}" if code else None


def score(side: str, package: Path, only: str, out: Path) -> tuple[int, int]:
    """How many of a side's scenarios pass, of how many. They run one by one, as some are timed."""
    passed = total = 0
    with SIDES[side](out) as options:
        for revision in REVISIONS:
            required = yaml.safe_load((package / "requirements" / f"{revision}.yaml").read_bytes())
            for name in (name for name in required[side] if fnmatchcase(name, only)):
                suite = ["node", str(package / "dist" / "index.js"), side, *options]
                chosen = ["--scenario", name, "--spec-version", revision]
                failure = failure_of([*suite, *chosen], out / side / revision / name)
                print(side, revision, name, f"FAILED: {failure}" if failure else "ok", flush=True)
                passed, total = passed + (failure is None), total + 1
    return passed, total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sides", nargs="*", metavar="SIDE", help=f"Of {', '.join(SIDES)}.")
    parser.add_argument("--only", default="*", help="A pattern of scenario names, like 'auth/*'.")
    parser.add_argument("--suite", type=Path, help="Where to keep the suite between runs.")
    parser.add_argument("--out", type=Path, help="A new folder for each scenario's log and checks.")
    given = parser.parse_args()
    if unknown := set(given.sides) - set(SIDES):
        parser.error(f"there is no side {unknown.pop()!r}")
    if given.out and given.out.exists():
        parser.error(f"{given.out} exists, and its old results would be counted")
    with tempfile.TemporaryDirectory() as scratch:
        package = install((given.suite or Path(scratch)).absolute())
        out = (given.out or Path(scratch, "results")).absolute()
        out.mkdir(parents=True)
        scores = {side: score(side, package, given.only, out) for side in given.sides or SIDES}
    for side, (passed, total) in scores.items():
        print(f"{side}: {passed} of {total} required scenarios pass")
    return int(not all(0 < passed == total for passed, total in scores.values()))


if __name__ == "__main__":
    sys.exit(main())
