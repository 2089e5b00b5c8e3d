import shutil

import pytest
from console import console_of

from callsheet import Agent, Store
from callsheet.testing import ScriptedModel


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("viewer")


@pytest.fixture(scope="session")
def viewer(folder):
    with Store(folder / "runs.db") as store:
        store.delete(Agent(ScriptedModel("Hello."), store=store).run("Make the store.").id)
    with (folder / "stderr").open("w") as log, console_of(folder / "runs.db", log) as console:
        yield console
    assert "Traceback" not in (folder / "stderr").read_text()


@pytest.fixture
def store(viewer, folder):
    """The viewer's store, which is emptied after each test."""
    with Store(folder / "runs.db") as store:
        yield store
        for run in store.runs(limit=1_000):
            store.delete(run.id)


# Playwright keeps an event loop running on this thread, so it must not outlast its module.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, viewer, store):
    """Opens a screen in a new tab. No tab may have an error, or ask any other server."""
    context, errors, requests = browser.new_context(), [], []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: requests.append(request))

    def visit(screen):
        page = context.new_page()
        page.goto(f"{viewer.url}#{screen}")
        return page

    yield visit
    context.close()
    assert errors == []
    for request in requests:
        assert request.url.startswith(viewer.url.partition("?")[0])
        assert not request.headers.get("referer")
