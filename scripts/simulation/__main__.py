"""Print the figures as JSON, and exit with 1 if an audit failed."""

import argparse
import gc
import json
import sys

from .scenario import campaign, play


def main() -> int:
    parser = argparse.ArgumentParser(description="Inject faults into runs and audit their effects.")
    parser.add_argument("--faults", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scenario", type=int, help="play only this one, and print its events")
    options = parser.parse_args()
    gc.set_threshold(50_000)  # at the default, much of the time goes on collecting
    if options.scenario is not None:
        report = play(options.scenario)
        print(*report.trace, *report.findings, sep="\n")
    else:
        report = campaign(options.faults, options.seed)
        figures = {
            "faults": report.faults.total(),
            "by_kind": dict(sorted(report.faults.items())),
            **report.totals,
            "findings": report.findings,
        }
        print(json.dumps(figures, indent=2))
    return 1 if report.findings else 0


if __name__ == "__main__":
    sys.exit(main())
