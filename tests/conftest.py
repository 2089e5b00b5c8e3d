import os
import runpy
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The clouds' libraries ask a metadata service for credentials when they find no others. No test
# may, and no process that a test starts.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
# Nor may an agent framework send traces or look for a newer version.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
for _variable in ("RELATIVE_URI", "FULL_URI"):
    os.environ.pop(f"AWS_CONTAINER_CREDENTIALS_{_variable}", None)


@pytest.fixture(scope="session")
def data_dir():
    """Third-party recordings, schemas and benchmarks, which are not part of the repository."""
    path = os.environ.get("CALLSHEET_DATA")
    if not path or not Path(path).is_dir():
        pytest.skip("CALLSHEET_DATA does not name the folder of third-party data")
    return Path(path).resolve()


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    """Many tests cancel a write that never ends, and would each wait out the grace period."""
    monkeypatch.setattr("callsheet.runtime.calls.batch.GRACE_SECONDS", 0.5)


def _server(name, *arguments):
    """With CALLSHEET_REQUIRE_SERVERS set, as in CI, a missing program is a failure."""
    servers = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "servers.py"))
    try:
        return servers[name](*arguments)
    except servers["MissingProgram"] as error:
        (pytest.fail if os.environ.get("CALLSHEET_REQUIRE_SERVERS") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def postgres():
    with _server("Postgres") as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with _server("PgBouncer", postgres) as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with _server("Temporal") as server:
        yield server


_databases = count()


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    import psycopg

    name = f"test_{next(_databases)}"
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    yield f"{postgres.url.rpartition('/')[0]}/{name}"
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {name} (FORCE)")


@pytest.fixture
def pooled_url(pgbouncer, postgres_url):
    """The same database, through a pooler in transaction mode."""
    return pgbouncer.in_front_of(postgres_url)
