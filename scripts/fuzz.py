"""Fuzz a stream decoder or the schema dialects. Needs `pip install atheris`.

    python scripts/fuzz.py TARGET -max_total_time=60

TARGET is anthropic, openai, openai-chat, gemini or schemas; the other flags are libFuzzer's.
A failing input is saved as crash-*, and giving that file as an argument replays it.
"""

import sys

import atheris  # type: ignore[import-untyped]

with atheris.instrument_imports(include=["callsheet"]):
    from fuzz_targets import TARGETS

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    program, target, *flags = sys.argv
    defaults = ["-max_len=62", "-len_control=0", "-timeout=10"]
    atheris.Setup([program, *defaults, *flags], TARGETS[target])
    atheris.Fuzz()
