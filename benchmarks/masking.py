"""What the default masks change in ordinary data, and how fast: python benchmarks/masking.py [-v]

CALLSHEET_DATA names a folder. Each line of each .jsonl file under it is masked as data, and so is
this Python's standard library as text. With -v, the places that changed are listed.
"""

import argparse
import json
import os
import re
import sysconfig
import time
from pathlib import Path

from callsheet import Scrubber

MASK = "[REDACTED]"
SMALL_RESULT = {"id": "A-17", "item": "Desk lamp", "paid": 40, "status": "delivered"}
# Texts made of nothing but what the rules look for.
HOSTILE = ["key=", "token='", "<secret>", "--token ", "secrets:{'", "secrets:\n ", "curl -u ", "a@"]
HOSTILE += ["redis-cli ", 'name="password">']
HOSTILE_CHARS = 50_000

scrubber = Scrubber()


def values(data, name=""):
    """Each string and number in JSON data, with the name of its field."""
    if isinstance(data, dict):
        for key, item in data.items():
            yield from values(item, key)
    elif isinstance(data, list):
        for item in data:
            yield from values(item, name)
    elif data is not None and not isinstance(data, bool):
        yield name, data


def places(text):
    return [text[max(0, m.start() - 50) : m.end()] for m in re.finditer(re.escape(MASK), text)]


def changes_in_data(lines):
    total, changed = 0, []
    for row in map(json.loads, lines):
        for (name, old), (_, new) in zip(values(row), values(scrubber.data(row)), strict=True):
            total += 1
            if new != old:
                changed.append(f"{name}: {places(new)[0]!r}")
    return total, changed


def cpu_seconds(function, inputs):
    start = time.process_time()
    for each in inputs:
        function(each)
    return time.process_time() - start


def report_speed(lines):
    rate = sum(map(len, lines)) / cpu_seconds(scrubber.text, lines) / 1e6
    small = cpu_seconds(scrubber.data, [SMALL_RESULT] * 10_000) * 100
    print(f"text of those lines: {rate:.1f} MB/s; data of four short fields: {small:.1f} µs")
    for unit in HOSTILE:
        text = unit * (HOSTILE_CHARS // len(unit))
        short, long = (cpu_seconds(scrubber.text, [text * times]) for times in (1, 8))
        rate = 8 * len(text) / long / 1e6
        print(f"{unit!r} repeated: {rate:.2f} MB/s; {long / short:.1f}x the time at 8x the size")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-v", "--verbose", action="store_true")
    is_verbose = parser.parse_args().verbose
    files = sorted(Path(os.environ.get("CALLSHEET_DATA", "data")).rglob("*.jsonl"))
    if not files:
        parser.error("CALLSHEET_DATA must name a folder with .jsonl files")
    lines = [line for file in files for line in file.read_text("utf-8-sig").split("\n") if line]
    total, changed = changes_in_data(lines)
    print(f"{len(changed)} of {total:,} values changed, in {len(files)} files")
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    sources = [module.read_text("utf-8") for module in modules]
    in_code = [repr(place) for source in sources for place in places(scrubber.text(source))]
    megabytes = sum(map(len, sources)) / 1e6
    print(f"{len(in_code)} places masked in {megabytes:.1f} MB of the standard library")
    if is_verbose:
        print(*changed, *in_code, sep="\n")
    report_speed(lines)


if __name__ == "__main__":
    main()
