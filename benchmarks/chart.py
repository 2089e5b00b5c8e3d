"""Draws CPU per turn from compare.py's JSON: python benchmarks/chart.py results.json"""

import argparse
import json
from pathlib import Path
from statistics import median

from harness.environments import CHECKOUT
from harness.markdown import rounded
from harness.setups import ON_SQLITE

TARGET = CHECKOUT / "docs" / "images" / "cpu-per-turn.svg"
WIDTH, TOP, ROW, BAR, LEFT, LONGEST = 640, 58, 30, 18, 184, 380
# Mid-tones, which read on a light page and on a dark one whatever the system's theme is
OURS, TEXT, OTHERS = "#2f7de1", "#737b85", "#9aa3ad"
LABELS = {"floor": "bare aiohttp loop", "anthropic": "anthropic (Messages)"}


def draw(costs: dict[str, float]) -> str:
    height = TOP + ROW * len(costs)
    scale = LONGEST / max(costs.values())
    ranked = sorted(costs.items(), key=lambda item: item[1])
    rows = [bar(name, cost, scale, TOP + ROW * place) for place, (name, cost) in enumerate(ranked)]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img" fill="{TEXT}" font-size="14" '
            'font-family="system-ui, sans-serif">',
            "<title>CPU per streamed turn</title>",
            '<text y="18" font-size="16" font-weight="600">CPU per streamed turn</text>',
            '<text y="39">20 tools, a scripted server on loopback. Shorter is better.</text>',
            *rows,
            "</svg>\n",
        ]
    )


def bar(name: str, cost: float, scale: float, top: int) -> str:
    is_ours = name.startswith("callsheet")
    label = LABELS.get(name, name)
    style = f' fill="{OURS}" font-weight="600"' if is_ours else ""
    length, baseline = cost * scale, top + BAR - 4
    return (
        f'<g{style}><text x="{LEFT - 10}" y="{baseline}" text-anchor="end">{label}</text>'
        f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{BAR}" rx="2" '
        f'fill="{OURS if is_ours else OTHERS}"/>'
        f'<text x="{LEFT + length + 8:.1f}" y="{baseline}">{rounded(cost)} ms</text></g>'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="written by compare.py --json")
    samples = json.loads(parser.parse_args().results.read_text())
    if "turn_ms" not in samples:
        parser.error("these results lack the workload `turn`; run compare.py with it")
    turns = samples["turn_ms"]
    TARGET.write_text(draw({name: median(turns[name]) for name in turns if name not in ON_SQLITE}))
    print(TARGET)


if __name__ == "__main__":
    main()
