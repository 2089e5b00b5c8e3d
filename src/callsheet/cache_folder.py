"""Where models and embeddings are kept. Only the extras that keep them import this."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    folder = os.environ.get("CALLSHEET_CACHE") or user_cache_path("callsheet", appauthor=False)
    return Path(folder).expanduser().absolute()
