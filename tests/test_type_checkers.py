"""What mypy and pyright make of users' programs. A line marked `# wrong` must be an error."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
TYPED = """
from dataclasses import dataclass
from typing import assert_type

from callsheet import Agent, Context, Run, tool

@dataclass
class Shop:
    name: str

@dataclass
class Order:
    id: int

@tool(effect="read")
def find(ctx: Context[Shop], number: int) -> str:
    return assert_type(ctx.deps, Shop).name

def for_numbers(ctx: Context[int]) -> str:
    return "Count."

shop = Shop("Hull")
agent = Agent[Shop, Order]("openai:m", [find], output=Order)
run = agent.run("Hi", deps=shop)
assert_type(run.output, Order)
assert_type(agent.resume(run, deps=shop).output, Order)
assert_type(agent.load("id").output, Order)
for event in agent.stream("Hi", deps=shop):
    if isinstance(event, Run):
        assert_type(event.output, Order)

async def main() -> None:
    assert_type((await agent.arun("Hi", deps=shop)).output, Order)
    await agent.arun("Hi", deps="Hull")  # wrong

agent.run("Hi", deps=3)  # wrong
agent.resume(run, deps=3)  # wrong
agent.stream("Hi", deps=3)  # wrong
print(run.output.total)  # wrong
Agent[Shop, Order]("openai:m", instructions=for_numbers)  # wrong
"""
UNTYPED = """
from callsheet import Agent, Context, Model, tool

@tool
def pay(ctx: Context, amount):
    return ctx.deps.bank.pay(amount)

def find(number):
    return number

model = Model("openai:m", api_key=lambda: "key", fallback="openai:n")
agent = Agent(model, [pay, find], instructions=lambda ctx: f"You serve {ctx.deps.name}.")
run = agent.run("Hi", deps={"any": "thing"}, history=[{"role": "user", "content": "Hello"}])
print(run.output.upper(), agent.resume(run, "More", deps=3).output["key"])
print(Agent("openai:m", output=int | None).run("Hi", history=run.messages).output)
"""


@pytest.mark.parametrize(
    "checker",
    [
        ["mypy", "--cache-dir", ROOT / ".mypy_cache" / "users", "--check-untyped-defs"],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=lambda checker: checker[0],
)
def test_only_the_wrong_lines_are_errors(checker, tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    (tmp_path / "untyped.py").write_text(UNTYPED)
    # The second variable keeps pyright's launcher from asking for its newest version.
    env = os.environ | {"MYPYPATH": str(ROOT / "src"), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", *checker, "typed.py", "untyped.py"]
    checked = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    errors = re.findall(r"(\w+)\.py:(\d+)\S* (?:- )?error", checked.stdout)
    lines = enumerate(TYPED.splitlines(), start=1)
    wrong = {("typed", str(number)) for number, line in lines if line.endswith("# wrong")}
    assert set(errors) == wrong, checked.stdout + checked.stderr
