"""What a setting's name, and the look of its value, say about whether it is a secret."""

import re
from enum import Enum, auto


class Naming(Enum):
    """What a name says about its value."""

    # PGPASSWORD, API_KEY
    SECRET = auto()
    # SORT_KEY, TOKEN_ENCODING: a secret's word in a name that may mean something else.
    DOUBTFUL = auto()
    # NOTION_DATABASE_ID, AUTH_PROVIDER
    PUBLIC = auto()
    SILENT = auto()


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(words.split())})s?")


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = _any_of(r".*passw(?:or)?d .*passphrase passcode .*secret")
_CREDENTIAL = _any_of(
    r".*token (?!bypass|compass).*pass .*pwd pw .*credential cred .*cookie bearer jwt pat dsn authorization "
    r"(?:api|app|access|secret|private|auth|license|master)key"
)
_KEY_OR_AUTH = _any_of(r"(?!hotkey|monkey).*key o?auth authentication")
# Words written as one, as in CLIENTSECRETVALUE.
_RUN_TOGETHER = _any_of(r".*(?:secret(?!ar)|passw|token(?!i[sz])|apikey|authcode).+")
# At the end of a name, these only tell one secret from another, as in DB_PASS_PROD.
_VARIANT = _any_of("prod production live staging stage dev test qa uat ro rw old new backup value phrase")
# Kinds of key that open nothing.
_OF_DATA = _any_of(
    "sort partition primary foreign cache project space issue routing hash range row group object idempotency index "
    "lookup order unique dedup shard message record field column table team board repo config context state metadata"
)
_PUBLISHED = _any_of("public publishable pub")
_ID = _any_of("id uuid guid sid arn")
# OPENAI_KEY_PROJECT may be the key for a project.
_HOLDER = _any_of("user account org organization workspace team project")
# As the last word of a name, these say that the value is about something, and is not the thing itself.
_ABOUT = _any_of(
    "name user username login email account tenant org organization workspace team project "
    "database db schema table collection index page folder drive sheet spreadsheet calendar channel board space zone "
    "bucket repo repository branch ref rev revision commit sha digest checksum fingerprint thumbprint version tag "
    "image model deployment tokenizer encoding region host hostname domain realm audience issuer scope subscription "
    "provider mode type method scheme strategy flow backend store storage source format algorithm alg policy prefix "
    "field param file path dir directory limit length size count ttl timeout expiry lifetime enabled disabled required"
)
# Whoever has one of these ids is let in.
_SECRET_ID = re.compile(r"(?:secret|session|sess) id$|(?<!account )(?<!service )\bsid$")
_SETTING = _any_of("max min use enable disable no skip allow require")

_RANDOM = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[A-Za-z0-9+/=_.~-]{20,}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SEPARATORS = re.compile(r"[-_./:, ]+")
# Signs such as ! and # are common in passwords, and rare in identifiers.
_BETWEEN_PARTS = re.compile(r"(?:[^\w!#%&?^]|_)+")
_LETTERS = r"(?:[a-z]{1,15}|[A-Z]{1,15}|[a-z]{0,12}(?:[A-Z][a-z]{2,14}){1,6})"
# Such as cl100k, Qwen2, 70B and 20241022.
_PART = re.compile(rf"{_LETTERS}?(?:[0-9]{{1,8}}[A-Za-z]{{0,2}})?|[0-9]{{1,15}}|[0-9]x[0-9]{{1,2}}[bB]")
# A longer word or number, or one that cannot be said aloud, is unlikely to be in a text by chance.
_PLAIN_PART = re.compile(rf"(?!.{{14}}|.*(?i:[b-df-hj-np-tv-xz]{{6}})){_LETTERS}|[0-9]{{1,10}}")
# Examples and default settings are made of these.
_STOCK_PART = _any_of(
    r"(?:my|your|super|top)?(?:password|passwd|pass|secret|token|key|api|apikey)\d* my your here change changeme me "
    r"(?:admin|root|user|test|testing|demo|dev|local|example|sample|dummy|fake|default|placeholder|guest)\d* "
    r"(?:postgres|mysql|redis|mongo|minio|oracle|qwerty|abc|python|oauth|base|sha|utf)\d+ not no none needed required "
    r"replace insert enter todo goes in production for only a the this "
    r"app db server client bearer access auth lm studio hello world x+ sk \d neo4j\d* service account azure cli "
    r"activedirectory[a-z]+ defaultazurecredential managedidentity"
)


def naming_of(name: str) -> Naming:
    words = [word.lower() for word in _WORD.findall(name)]
    while len(words) > 1 and _VARIANT.fullmatch(words[-1]):
        words.pop()
    if not words:
        return Naming.SILENT

    def has(kind: re.Pattern[str], among: list[str] = words) -> bool:
        return any(map(kind.fullmatch, among))

    last, is_strong = words[-1:], has(_PASSWORD) or has(_CREDENTIAL) or {"api", "key"} <= set(words)
    is_hinted = is_strong or has(_KEY_OR_AUTH)
    if _SECRET_ID.search(" ".join(words)) or (is_hinted and has(_SETTING, words[:1])):
        return Naming.DOUBTFUL
    if has(_ID, last if is_hinted else words) or (has(_PUBLISHED, words[-2:-1]) and has(_KEY_OR_AUTH, last)):
        return Naming.PUBLIC
    if has(_ABOUT, last):
        # GITHUB_TOKEN_ORG may be the token for an organisation.
        return Naming.DOUBTFUL if is_strong or ("key" in words and has(_HOLDER, last)) else Naming.PUBLIC
    if has(_PASSWORD) or has(_CREDENTIAL, last) or (has(_KEY_OR_AUTH, last) and not has(_OF_DATA, words[-2:-1])):
        return Naming.SECRET
    return Naming.DOUBTFUL if is_hinted or has(_RUN_TOGETHER) else Naming.SILENT


def is_an_identifier(value: str) -> bool:
    """Made of words and numbers, as the name of a model or a bucket is."""
    return all(map(_PART.fullmatch, _BETWEEN_PARTS.split(value)))


def looks_random(value: str) -> bool:
    return bool(_RANDOM.fullmatch(value)) and not is_an_identifier(value)


def is_a_uuid(value: str) -> bool:
    return bool(_UUID.fullmatch(value))


def is_weak(secret: str) -> bool:
    """Whether ordinary text could hold it: a word, two in an identifier, a number, or what an example would say."""
    parts = _SEPARATORS.split(secret.strip("<>"))
    if (len(parts) == 1 or (len(parts) == 2 and "_" in secret)) and all(map(_PLAIN_PART.fullmatch, parts)):
        return True
    return sum(not _STOCK_PART.fullmatch(part.lower()) for part in parts) <= (len(parts) > 2 and "your" in parts)
