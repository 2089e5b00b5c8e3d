import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """Third-party recordings, schemas and benchmarks, which are not part of the repository."""
    path = os.environ.get("CALLSHEET_DATA")
    if not path or not Path(path).is_dir():
        pytest.skip("CALLSHEET_DATA does not name the folder of third-party data")
    return Path(path).resolve()
