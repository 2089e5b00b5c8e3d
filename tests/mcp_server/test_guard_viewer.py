"""The guard's clients in the real `callsheet ui`."""

import pytest
from console import console_of

pytestmark = pytest.mark.slow


async def test_a_clients_request_is_edited_and_its_taint_cleared_in_the_viewer(guard):
    ann = {"to": "ann", "amount": 5}
    async with guard.host() as host:
        await host.read_resource("b://page")
        assert (await host.call_tool("a_pay", ann)).is_error
        with console_of(guard.store) as viewer:
            (client,) = viewer.get("clients")["clients"]
            assert (client["name"], client["pending"]) == ("editor", 1)
            assert client["taint"]["untrusted"]
            (card,) = viewer.cards(run=client["id"])
            assert "amount" in viewer.answer(card, edits={"amount": "true"})["problems"]
            assert viewer.answer(card, edits={"to": "bob"})["stands"]
            assert not (await host.call_tool("a_pay", ann)).is_error
            (paid,) = guard.ledger()
            assert "bob" in paid

            viewer.ask("/api/clear_taint", {"id": client["id"]})
            assert not viewer.get("clients")["clients"][0]["taint"]["untrusted"]
            assert not (await host.call_tool("a_pay", ann)).is_error
