"""Recall and speed of tool search: python benchmarks/search.py [--embeddings]

CALLSHEET_DATA names a folder whose search/ holds NAME.tools.jsonl and NAME.queries.jsonl.
"""

import argparse
import json
import os
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, quantiles

from callsheet import Tool
from callsheet.tools.search import Index

SETS = ("bfcl", "metatool", "livemcp")


def read(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def as_tool(row, **options):
    return Tool.from_schema(**row, handler=lambda arguments: None, **options)


def recall_at_5(index, queries):
    def found(query, relevant):
        return len({tool.name for tool in index.search(query)} & set(relevant)) / len(relevant)

    return 100 * mean(found(**row) for row in queries)


def cpu_ms(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return 1000 * (time.process_time() - start)


def report_speed(rows, queries, embeddings):
    """The catalogs are repeated, under new namespaces, until there are 10,000 tools."""
    repeated = enumerate(islice(cycle(rows), 10_000))
    tools = [as_tool(row, namespace=f"n{number // len(rows)}") for number, row in repeated]
    index = Index(tools, embeddings=embeddings)
    print(f"index 1,000 tools: {cpu_ms(Index, tools[:1000], embeddings=embeddings):.0f} ms")
    times = [cpu_ms(index.search, row["query"]) for row in queries]
    cuts = quantiles(times, n=100)
    print(
        f"query 10,000 tools: median {cuts[49]:.1f} ms, 95th percentile {cuts[94]:.1f} ms, "
        f"99th {cuts[98]:.1f} ms, slowest {max(times):.1f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embeddings", action="store_true")
    embeddings = parser.parse_args().embeddings
    if not (data := os.environ.get("CALLSHEET_DATA")):
        parser.error("Set CALLSHEET_DATA to the folder that holds search/.")
    all_rows, all_queries = [], []
    for name in SETS:
        rows = read(Path(data, "search", f"{name}.tools.jsonl"))
        queries = read(Path(data, "search", f"{name}.queries.jsonl"))
        recall = recall_at_5(Index(list(map(as_tool, rows)), embeddings=embeddings), queries)
        print(f"{name}: recall@5 {recall:.1f} ({len(queries)} queries, {len(rows)} tools)")
        all_rows += rows
        all_queries += queries
    report_speed(all_rows, all_queries, embeddings)


if __name__ == "__main__":
    main()
