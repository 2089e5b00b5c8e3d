"""Check what the README's first command printed: `check_first_command.py STDOUT STDERR`."""

import json
import re
import sys
from pathlib import Path

answer, log = (Path(name).read_text("utf-8") for name in sys.argv[1:])
data = json.loads(Path("examples/warehouse.json").read_bytes())

calls = sorted(re.findall(r"✓ (\w+)\(", log))
if calls != ["get_weather", "list_open_tickets"]:
    sys.exit(f"Expected one successful call to each tool, but there were: {calls}")

answer = answer.rpartition("Successfully installed")[2].partition("\n")[2]  # what follows pip
tickets = [t for t in data["tickets"]["LON-WH"] if t["open"] and t["severity"] == "Sev1"]
facts = [[str(value)] for value in data["weather"]["London"].values()]
facts += [[ticket["id"], ticket["title"]] for ticket in tickets]
for wordings in facts:
    if not any(re.search(rf"\b{re.escape(text)}\b", answer, re.IGNORECASE) for text in wordings):
        sys.exit(f"The answer does not mention {' or '.join(wordings)}:\n{answer}")

print(f"Both calls ran, and the answer holds all {len(facts)} facts.")
