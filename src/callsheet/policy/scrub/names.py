"""What a field's name says about its value, and whether a value under that name is a secret."""

import enum
import functools
import re

LONGEST_NAME = 64

STEMS = "pass|pwd|secret|key|token|auth|cookie|credential|sig"
"""Every sensitive name has one of these in it."""

LABELS = "name|key|field|header|setting|variable|param|parameter|property|option"
"""In a name and value pair, the field that holds the name ends in one of these."""


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile on first use, so that importing costs nothing."""
    return re.compile(pattern, re.ASCII)


class Kind(enum.Enum):
    """What a field's name says about its value."""

    PLAIN = enum.auto()  # the name says nothing
    CURSOR = enum.auto()  # a page token: opaque, but the model must be able to send it back
    KEY = enum.auto()  # a bare "key": nearly always an identifier
    SUSPECT = enum.auto()  # secret if the value looks generated
    HEADER = enum.auto()  # secret if the value has a scheme or a cookie's form, or looks generated
    SECRET = enum.auto()  # secret unless the value is a status, a placeholder or a count
    PASSWORD = enum.auto()  # the same, but a number may be a PIN


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PAGING = _any_of(
    "page paging pagination next prev previous forward backward continuation continue sync delta "
    "after skip cursor scroll resume resumption start starting marker offset bookmark idempotency"
)
# Tokens that name a step in a workflow, or a piece of text. They let nobody in.
_HANDLE = _any_of(
    "booking departure confirmation quote offer cart checkout order search query request task "
    "change lock version cancellation max min per first last stop eos bos pad unk sep cls mask"
)
_NOT_A_CREDENTIAL = _any_of(
    "public publishable sort partition primary foreign cache object row hash range dedup s3 issue "
    "project routing customer product order max min per first last has is use require requires"
)
# These are before "password" in the name of a ticket's category or an error's, too.
_ABOUT = _any_of("forgot forgotten reset change changed lost invalid wrong expired weak")
# These are before "secret" where the value is a secret's name, as in Kubernetes.
_STORED = _any_of("pull existing tls")
_BEFORE_KEY = _any_of(
    "api secret private access signing encryption master subscription auth license preshared"
)
_BEFORE_TOKEN = _any_of("access refresh auth api session bearer id bot private secret security")
_BEFORE_PASS = _any_of(
    "db database smtp mail admin user root default redis mysql postgres pg mongo ldap ftp proxy"
)
_PASSWORD = "pass(?:word|wd|_?phrase)"

# Matched against the end of the name in snake case. The first rule that fits decides.
_RULES = (
    (rf"{_PAGING}_?(?:token|key)|cursor", Kind.CURSOR),
    (rf"(?:^|_){_HANDLE}_token", Kind.CURSOR),
    (rf"(?:^|_){_NOT_A_CREDENTIAL}_(?:token|key|password|secret)", Kind.PLAIN),
    (r"(?:^|_)(?:boarding|season|day|travel|guest|bus|rail|ski|render|second)_pass", Kind.PLAIN),
    (rf"(?:^|_)(?:{_ABOUT}_password|{_STORED}_secrets?)", Kind.SUSPECT),
    (r"(?:^|_)set_cookie", Kind.SECRET),
    (r"(?:^|_)(?:authorization|cookies?)", Kind.HEADER),
    (rf"{_PASSWORD}|{_BEFORE_PASS}_(?:pass|pwd)", Kind.PASSWORD),
    (r"(?:require|store|key)pass|masterauth|passcode", Kind.PASSWORD),
    (rf"{_PASSWORD}s|(?:^|_)secret", Kind.SECRET),
    (
        rf"(?:^|_)(?:{_BEFORE_KEY}_?keys?|{_BEFORE_TOKEN}_?tokens?|secret_key_base|client_key_data)",
        Kind.SECRET,
    ),
    (r"^key", Kind.KEY),
    (
        r"token|(?:^|_)(?:pwd|pass|auth|credentials?|secrets|sig|account_key|(?:amz|goog)_signature)",
        Kind.SUSPECT,
    ),
)

# After a sensitive name, these words pick one of its values: DB_PASSWORD_PROD, SecretString.
_VARIANT = r"v?\d+|" + _any_of(
    "prod production live dev development test staging stage qa local sandbox old new current "
    "previous primary secondary backup confirm confirmation again repeat value values string "
    "binary plain plaintext raw b64 base64 hex"
)
# And these say that the value is about the secret: password_changed_at, secretName.
_METADATA = _any_of(
    "id ids uid uuid arn name names namespace label labels title description type kind ref file "
    "path dir url uri endpoint host server region domain env var header field prefix suffix last4 "
    "hint fingerprint format pattern example length count limit size version status state policy "
    "scope scopes mode method provider algorithm at on by date time ttl expires expiry expiration "
    "created updated owner user username login email account project metadata error message stdin"
)

_STATUS = _any_of(
    "true false yes no null none nil undefined n/a ok set unset required optional missing present "
    "valid invalid incorrect expired active inactive enabled disabled revoked rotated hidden "
    "pending configured unknown not.(?:set|configured|provided|found|required)"
)
_YOURS = r"(?i:your[_-][a-z_-]*(?:key|token|secret|password|here))"
_PLACEHOLDER = r"\$\{[\w.]+\}|\$?\{\{[\w. ]+\}\}|<[A-Za-z_ -]+>|\*+|" + _YOURS
_SCHEME = r"(?i:bearer|basic|digest|token|negotiate|ntlm|apikey|aws4-[\w-]+) [^\s$<{]|[\w.-]+=\S"
# Hexadecimal addresses, paths, URLs, times, references such as C10442 or RMA-20931, and OAuth2.
_NOT_GENERATED = (
    r"0x|/[a-z]+/|/Users/|\w+://|\d{4}-\d\d-\d\dT|(?:[A-Z]{1,2}|[A-Z]{1,5}-)\d[\d-]{0,14}[A-Z]?$"
    r"|(?i:oauth2)$"
)


def kind_of(name: str) -> Kind:
    """Classify a field by its name, in any case style."""
    return _kind_of(name[-LONGEST_NAME:])


def qualified(parent: str, name: str) -> str:
    """The name to judge a field by, inside a `parent` that is sensitive: api_keys.stripe."""
    return name if kind_of(name) not in (Kind.PLAIN, Kind.KEY) else f"{parent}.{name}"


def is_sensitive(kind: Kind) -> bool:
    """Whether a name of this kind may make its value a secret."""
    return kind not in (Kind.PLAIN, Kind.CURSOR, Kind.KEY)


@functools.lru_cache(maxsize=4096)
def _kind_of(name: str) -> Kind:
    if not compiled(f"{STEMS}|cursor").search(name.lower()):
        return Kind.PLAIN
    words = compiled(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[a-z]{3})(?=\d+$)|[\W_]+").split(name)
    words = [word.lower() for word in words if word]
    is_variant = True  # every word taken off the end so far only picks one of several values
    while words:
        snake = "_".join(words)
        kind = next((kind for end, kind in _RULES if compiled(f"(?:{end})$").search(snake)), None)
        # STRIPE_KEY is an environment variable; stripe_key could be any lookup key.
        if name.isupper() and kind is None and words[-1] == "key":
            kind = Kind.SUSPECT
        if kind is not None:
            return kind if is_variant else _before_other_words(kind, words[-1])
        if compiled(_METADATA).fullmatch(last := words.pop()):
            break
        is_variant = is_variant and bool(compiled(_VARIANT).fullmatch(last))
    return Kind.PLAIN


def _before_other_words(kind: Kind, word: str) -> Kind:
    """API_KEY_STRIPE probably holds a key, but token_symbol says nothing."""
    is_collection = word in ("secrets", "credentials", "cookies")
    return Kind.SUSPECT if is_collection or kind in (Kind.SECRET, Kind.PASSWORD) else Kind.PLAIN


def is_secret(kind: Kind, value: str) -> bool:
    """Whether `value` must be masked when a field of this kind holds it."""
    if kind is Kind.SUSPECT:
        return looks_generated(value)
    if kind is Kind.HEADER:
        words = value.split(maxsplit=2)[:2]
        return bool(compiled(_SCHEME).match(value)) or any(map(looks_generated, words))
    is_no_value = compiled(f"(?i:{_STATUS})|{_PLACEHOLDER}|").fullmatch
    return kind in (Kind.SECRET, Kind.PASSWORD) and not is_no_value(value)


def is_secret_number(kind: Kind, digits: str) -> bool:
    """Whether a number is too long to be a flag, a count or a row's key."""
    return len(digits) >= {Kind.PASSWORD: 4, Kind.SECRET: 6}.get(kind, len(digits) + 1)


def looks_generated(value: str) -> bool:
    """Whether a value looks random: letters with digits, or a long word of mixed case."""
    if not compiled(rf"(?!{_NOT_GENERATED})[!-~]{{6,}}").fullmatch(value):
        return False
    if compiled(r"\d").search(value):
        return bool(compiled(r"[A-Za-z]").search(value))
    return len(value) >= 20 and not (value.islower() or value.isupper())
