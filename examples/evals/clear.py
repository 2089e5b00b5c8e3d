"""The tools of `vague.py`, rewritten so that `callsheet lint` passes them."""

from typing import Literal

from callsheet import tool


@tool(effect="read")
def search_books(query: str) -> list[str]:
    """Search the library's catalog. Use it to find books by title, author or subject.
    Returns the matching books with their ids.

    Args:
        query: The title, author or subject to look for.
    """
    return [f"B-101: a book about {query}"]


@tool(effect="read")
def get_book_status(book_id: str) -> str:
    """Look up one book by its id. Use it to learn whether that book is available.
    Returns its status and its branch.

    Args:
        book_id: The book's id, such as B-100.
    """
    return f"{book_id} is on the shelf at the central branch."


@tool(effect="read")
def list_loans(card_number: str) -> list[str]:
    """List what a member has borrowed. Use it for questions about a member's loans.
    Returns each borrowed book with its due date.

    Args:
        card_number: The number on the member's library card, such as M-10.
    """
    return [f"{card_number} has B-101, due on Friday."]


@tool(effect="write", resource="book:{book_id}")
def renew_loan(book_id: str, days: int) -> str:
    """Renew the loan of a borrowed book. Use it when a member wants to keep a book longer.
    Returns the new due date.

    Args:
        book_id: The book's id, such as B-100.
        days: How many days to add. A week is 7 days.
    """
    return f"{book_id} is due {days} days later."


@tool(effect="read")
def get_opening_hours(branch: Literal["central", "north", "harbour"]) -> str:
    """Look up a library branch's hours. Use it when asked when a branch opens or closes.
    Returns the opening and closing times.

    Args:
        branch: The branch of the library.
    """
    return f"The {branch} branch is open from 9 to 5."
