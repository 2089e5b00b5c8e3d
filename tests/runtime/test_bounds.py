from play import outcomes, play, told

from callsheet import Limits, tool
from callsheet.testing import call


@tool(effect="read")
def fill(size: int):
    return "x" * size


def read(**arguments):
    return call("read_result", handle="call_1", **arguments)


def test_a_huge_result_becomes_a_preview_that_can_be_paged_and_searched():
    rows = "".join(f"row {n:07} 東京\n" for n in range(400_000))
    dump = tool(lambda: rows, name="dump", effect="read")
    run = play([dump], call("dump"), read(offset=30_000), read(search="ROW 0399999"))
    preview, page, found = told(run)
    assert all(len(text) <= 20_000 for text in told(run))
    assert f"of {len(rows)} characters" in preview
    assert '"call_1"' in preview
    assert page.startswith(rows[30_000:49_000])
    assert f"[at {rows.index('row 0399999')}]" in found
    assert run.calls[0].value == rows


def test_many_results_share_the_budget_of_the_turn():
    run = play([fill], [call("fill", size=size) for size in [19_999] * 30 + [900]])
    assert 80_000 < sum(map(len, told(run))) <= 100_000
    assert told(run)[-1] == "x" * 900


def test_pages_follow_on_without_a_gap():
    text = "".join(f"{n}," for n in range(600))
    pages = [read(offset=offset) for offset in range(750, len(text), 750)]
    run = play(
        [tool(lambda: text, name="dump")], call("dump"), pages, limits=Limits(result_chars=1000)
    )
    assert "".join(result.partition("\n[")[0] for result in told(run)) == text


def test_a_search_with_many_matches_says_where_to_go_on():
    run = play([fill], call("fill", size=50_000), read(search="x"))
    assert "more matches from offset" in told(run)[1]
    assert len(told(run)[1]) <= 20_000


def test_a_wrong_handle_or_offset_is_explained():
    wrong = [call("read_result", handle="nope"), read(offset=50_000)]
    run = play([fill], call("fill", size=50_000), wrong)
    assert outcomes(run) == ["ok", "error", "error"]
    assert "49999" in told(run)[2]
