"""A library's tools, written in a hurry. `clear.py` has the same five, rewritten."""


def search(q: str) -> list[str]:
    """search"""
    return [f"B-101: a book about {q}"]


def get_info(id: str) -> str:
    """Gets info."""
    return f"{id} is on the shelf at the central branch."


def get_items(user: str) -> list[str]:
    """items for a user"""
    return [f"{user} has B-101, due on Friday."]


def extend(id: str, n: int) -> str:
    """extend"""
    return f"{id} is due {n} days later."


def hrs(loc: str) -> str:
    """hours"""
    return f"The {loc} branch is open from 9 to 5."
