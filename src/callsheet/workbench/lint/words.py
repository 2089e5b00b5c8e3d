"""Splits names and descriptions into words for the lint rules. The word lists are English."""

import re

from callsheet.tools.search.words import spelled_out

# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean cannot be split into words at spaces, so
# every two characters count as a word.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W_{_UNSPACED}]+")
_SUFFIX = re.compile(r"(?<=...)(?:ies|ing|ed|es|(?<!s)s|e|y)$")
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]+")


def vocabulary(text: str) -> frozenset[str]:
    """Make a set from words separated by whitespace."""
    return frozenset(text.split())


def words(text: str) -> list[str]:
    """Split prose into case-folded words."""
    return _WORD.findall(text.casefold())


def name_words(name: str) -> list[str]:
    """Split an identifier, in snake case or camel case, into words."""
    return words(spelled_out(name))


def stem(word: str) -> str:
    """Strip a common English suffix, so that forms of one word compare equal."""
    return _SUFFIX.sub("", word)


READS = vocabulary("get fetch retrieve read list search find lookup show view describe count")
WRITES = vocabulary(
    """create add insert update edit modify set write save delete remove drop send cancel refund
    pay transfer upload deploy kill purge revoke rename move"""
)
_STOP_WORDS = vocabulary(
    """a an the and or of to for in on at by with from as is are be it its this that these those
    you your can will use used using any some given specific specified tool function"""
)
_SYNONYMS = {
    stem(word): group.split()[0]
    for group in (
        "get fetch retrieve read obtain return show view lookup look",
        "search find query",
        "create add make insert",
        "update edit modify change",
        "delete remove erase",
        "run execute",
        "doc document documentation",
        "info information detail",
    )
    for word in group.split()
}
_ABBREVIATIONS = vocabulary(
    """loc amt acct cust usr val obj arg opt param res req idx num cat tgt ord inv proc calc
    exp dur ent elem attr coll"""
)
_WELL_KNOWN = vocabulary(
    """id ip to cc bcc by of in on at is as or up no if my me do go us ok os ui db ai io qr pr tv vm
    js ts md ms kb mb gb kg km cm mm px tz fx ci cd ad http https html xml css csv tsv pdf png jpg
    svg sql ssh ssl tls dns tcp ftp smtp sms rss npm sdk jwt crm cms nft cwd gps vpc rpc grpc llm
    mcp cdn dpi fps rgb txt lng src dst cmd msg pptx xlsx"""
)


def key_terms(some_words: list[str]) -> frozenset[str]:
    """Drop stop words, stem the rest, and map common synonyms to one term."""
    stems = (stem(word) for word in some_words if word not in _STOP_WORDS)
    return frozenset(_SYNONYMS.get(word, word) for word in stems)


def is_cryptic(word: str) -> bool:
    """Whether a word is an abbreviation that a reader would have to guess at."""
    letters = word.rstrip("0123456789")
    if not (letters.isascii() and letters.isalpha()):
        return False
    if letters in _WELL_KNOWN or letters.removesuffix("s") in _WELL_KNOWN:
        return False
    return len(letters) <= 2 or letters in _ABBREVIATIONS or bool(_CONSONANTS.fullmatch(letters))
