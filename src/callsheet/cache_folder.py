"""Where downloaded models and embeddings are kept.

It needs `platformdirs`, which is not in the base install, so only extras may import it.
"""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """`$CALLSHEET_CACHE`, or else the platform's cache folder for this user."""
    folder = os.environ.get("CALLSHEET_CACHE") or user_cache_path("callsheet", appauthor=False)
    return Path(folder).expanduser().absolute()
