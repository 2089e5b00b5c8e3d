import subprocess
import sys
from contextlib import ExitStack

import pytest

from callsheet.journal.opening import open_storage

PRELUDE = """
import asyncio, os, sys
from callsheet.journal.opening import open_storage
from callsheet.journal.records import *
storage = open_storage(sys.argv[1])
run = asyncio.run
def pause(word="ready"):
    print(word, flush=True)
    sys.stdin.readline()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
async def storage(path):
    storage = open_storage(path)
    yield storage
    await storage.aclose()


@pytest.fixture
def spawn(path):
    """Start a real process on the same store, and wait for its first `pause()`."""
    with ExitStack() as stack:

        def spawn(code, store=path):
            command = [sys.executable, "-X", "dev", "-c", PRELUDE + code, store]
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline() == "ready\n", process.communicate()
            return process

        yield spawn
