"""What a field's name says about its value."""

import enum
import functools

from callsheet.policy.scrub.spans import compiled

LONGEST_NAME = 64


class Kind(enum.Enum):
    PLAIN = enum.auto()
    CURSOR = enum.auto()  # opaque, and the model must be able to send it back
    KEY = enum.auto()  # a bare "key": nearly always an identifier
    SUSPECT = enum.auto()  # secret if the value looks generated
    SECRET = enum.auto()
    HEADER = enum.auto()  # secret, and in text the value may hold spaces


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PAGING = _any_of("page paging pagination next prev previous continuation continue sync delta")
_POSITION = _any_of("cursor scroll resume start starting marker idempotency")
_NOT_SECRET = _any_of(
    "public publishable sort partition primary foreign cache object row hash range dedup s3 issue "
    "project routing max min per first last stop eos bos pad unk has is use require requires"
)
_BEFORE_KEY = _any_of(
    "api secret private access signing encryption master account subscription auth license"
)
_BEFORE_TOKEN = _any_of("access refresh auth api session bearer id bot private secret security")

# Matched against the end of the name in snake case. The first rule that fits decides.
_RULES = (
    (rf"(?:{_PAGING}|{_POSITION})_?(?:token|key)|cursor", Kind.CURSOR),
    (rf"(?:^|_){_NOT_SECRET}_(?:token|key|password|secret)", Kind.PLAIN),
    (r"(?:^|_)(?:authorization|cookie)", Kind.HEADER),
    (
        r"pass(?:word|wd|_?phrase)s?|(?:^|_)secret|(?:db|smtp|mail|admin|user)_(?:pass|pwd)",
        Kind.SECRET,
    ),
    (rf"(?:^|_)(?:{_BEFORE_KEY}_?keys?|{_BEFORE_TOKEN}_?token|secret_key_base)", Kind.SECRET),
    (r"^key", Kind.KEY),
    (
        r"token|(?:^|_)(?:pwd|pass|auth|credentials?|secrets|sig|(?:amz|goog)_signature)",
        Kind.SUSPECT,
    ),
)


def kind_of(name: str) -> Kind:
    return _kind_of(name[-LONGEST_NAME:])


@functools.lru_cache(maxsize=4096)
def _kind_of(name: str) -> Kind:
    snake = compiled(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]").sub("_", name).lower()
    for ending, kind in _RULES:
        if compiled(f"(?:{ending})$").search(snake):
            return kind
    # STRIPE_KEY is a variable of the environment; stripe_key could be any lookup key.
    return Kind.SUSPECT if name.isupper() and name.endswith("_KEY") else Kind.PLAIN


def is_secret(kind: Kind, value: str) -> bool:
    """Whether a field of this kind gives away a secret by holding this value."""
    if kind is Kind.SUSPECT:
        return looks_generated(value)
    return kind in (Kind.SECRET, Kind.HEADER) and value.lower() not in _NO_VALUE


_NO_VALUE = frozenset({"", "true", "false", "yes", "no", "null", "none", "nil", "undefined"})


def looks_generated(value: str) -> bool:
    """One word of letters and digits, or a long one of mixed case. Not a path or an address."""
    if not compiled(r"(?!0x|/[a-z]+/|/Users/|\w+://)[!-~]{6,}").fullmatch(value):
        return False
    if compiled(r"\d").search(value):
        return bool(compiled(r"[A-Za-z]").search(value))
    return len(value) >= 20 and not (value.islower() or value.isupper())
