import copy
import json
import random
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace
from urllib.parse import quote, quote_plus

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

from callsheet.errors import UsageError
from callsheet.policy.scrub import Scrubber
from callsheet.policy.scrub.scrubber import with_secrets_of

MASK = "[REDACTED]"
BODY = "aB3dE6gH9j" * 4
JWT = ".".join(["ey" + "JhbGciOiJIUzI1NiJ9", "ey" + "JzdWIiOiIxIn0", BODY])
PEM = "-----BEGIN RSA PRIV" + f"ATE KEY-----\n{BODY}\n-----END RSA PRIV" + "ATE KEY-----"
UUID = "123e4567-e89b-12d3-a456-426614174000"
scrub = Scrubber()

# Each text has § where its secret goes.
LEAKS = [
    ("login refused, key=§", "FAKE123"),
    ("password: §", "x"),
    ("db:\n  password: §\n  port: 5432", "correct horse"),
    ("bad password: § for bob", "hunter"),
    ("A=1\nexport DB_PASSWORD=§\nB=2", "a&b;c"),
    ("PASSWORD=§ HOST=db", "hunter2"),
    ("password=§&user=bob", "hunter2"),
    ("Password=§;Server=db", "hunter2"),
    ("A=1\r\nSTRIPE_KEY=§\r\nB=2", "abc123def"),
    ("aws_secret_access_key   = §", BODY),
    ('{"password": "§", "user": "bob"}', r"a \"b\" c\\"),
    ('{"password": "§"}', " spaced"),
    ('{"accessToken":"§"}', "abc"),
    ('{"Set-Cookie": ["§", "§"], "n": "1"}', "a=b"),
    ("{'client_secret': '§', 'n': 1}", "it is"),
    ("Login(user='bob', password=b'§')", "hunter"),
    ("headers['X-Api-Key'] = '§'", "abc"),
    ("Authorization: §\nHost: x", "Basic dXNlcjpwYXNz"),
    ("curl -H 'Authorization: §' x", "Bearer abc"),
    ("Cookie: §\r\nHost: x", 'a=1; b="2"'),
    ("sent Bearer § twice", BODY),
    ("https://x.test/a?q=1&api_key=§&page=2", "abc"),
    ("https://x.test/a?key=§", "0a1b" * 8),
    ("https://x.test/a?X-Amz-Signature=§", "0a1b" * 16),
    ("run --token=§ now", UUID),
    ("postgres://bob:§@db:5432/app", "p@ss:w0rd"),
    ("redis://:§@db", "hunter"),
    ("https://§@git.test/a.git", BODY),
    ("SMTP_PASSWORD_STAGING=§", "hunter"),
    ("API_KEY_OPENWEATHER=§", "0a1b" * 4),
    ("GITHUB_TOKEN_2: §", "0a1b" * 4),
    ("password2=§&next=1", "hunter"),
    ("PASSWORD=§", "123"),
    ("Endpoint=x;AccountKey=§;Suffix=y", BODY + "=="),
    ('{"secrets": {"count": 2, "mailer": "§", "id": "ab12cd34", "db": "§"}}', "0a1b" * 4),
    ("api_keys:\n  maps: §\n  url: ab12cd34\n  mail: §\nbuild: ab12cd34", "0a1b" * 4),
    ("env:\n- name: REDIS_PASSWORD\n  value: §\n- name: A\n  value: ab12cd34", "two words"),
    ('{"Name": "/app/db/password", "Type": "SecureString", "Value": "§"}', "hunter"),
    ('{"secrets": {"url": "https://x.test/?token=§", "db": "§"}}', "0a1b" * 4),
    ('<add key="SmtpPassword" value="§"/>', "hunter"),
    ("<name>api.key</name>\n<value>§</value>", "hunter"),
    ('<wsse:Password Type="text">§</wsse:Password>', "two words"),
    ("<apiKey> § </apiKey>", "abc"),
    ("<secret><![CDATA[§]]></secret>", "hunter"),
    ("[('Accept', '*/*'), ('X-Api-Key', '§')]", "0a1b" * 4),
    ("psql --password § --host db", "hunter"),
    ('login --client-secret "§" now', "two words"),
    ('["vault", "--token", "§", "status"]', "0a1b" * 4),
    ("curl -s -u bob:§ https://x.test", "hunter"),
    ("mysql -u root -p§ shop", "hunter"),
    ("docker login -u bob -p § registry.test", "hunter"),
    ("redis-cli -a '§' ping now", "hunter"),
    ("sshpass -p § ssh -p 2222 db", "hunter"),
    ('<property name="db.password">§</property>', "0a1b" * 4),
    ("define('DB_PASSWORD', '§');", "0a1b" * 4),
    ("FROM x\nENV DB_PASSWORD §\nENV PORT 80", "two words"),
    ('FROM x\nENV API_TOKEN "§"', "abc"),
    ("machine git.test login bob password § account x", "hunter"),
    ("machine git.test\n\tlogin bob\n\tpassword §\ndefault login eve password §\n", "hunter"),
    ("machine nas\nlogin bob\npassword §\n", "hunter22"),
    ("set -gx MAPS_API_KEY §; setenv DB_PASSWORD §", "hunter"),
    ("aws configure set aws_secret_access_key § --profile a", BODY),
    ("port 6379\nrequirepass §\nAPI_KEY    §\n", "hunter22"),
    ("CREATE USER bob WITH PASSWORD '§'; ALTER USER eve IDENTIFIED BY '§';", "hunter"),
    ("db:\n  password: |\n    §\n  port: 5432", "hunter"),
    ("api_keys:\n  - §\n  - §\nhosts:\n  - ab12cd34", "hunter"),
    ("credentials:\n  prod:\n    maps: §\n  owner:\n    team: ab12cd34", "0a1b" * 4),
    ('[secrets]\nmaps = "§"\n[build]\nsha = "ab12cd34"', "0a1b" * 4),
    ("login --password \\\n  § --client-secret  § -storepass §", "hunter"),
    ("sqlcmd -U sa -P § -Q x", "hunter"),
    ("**Password:** §\n**API_KEY**: §", "hunter"),
    ('apiKey := "§"\napi_key: str = "§"\nREDIS_PASS ?= §', "hunter"),
    ("İİİ password=§", "hunter"),
    ("a § b", JWT),
    ("a\n§\nb", PEM),
    ("cut short: §", PEM[:60]),
    ("a § b", "AK" + "IA" + "A1B2" * 4),
    ("a § b", "gh" + "s_123_" + JWT),
    ("a § b", "xo" + "xb-1234567890-" + BODY),
    *[
        ("line\n§.", prefix + BODY)
        for prefix in ["sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "hf_", "AIza", "sk_live_", "AQ."]
    ],
]

HARMLESS = [
    "sorted(x, key=len)",
    "max(rows, key=lambda r: r.n)",
    "sorted(x, key=itemgetter(1))",
    "sorted(x, key=sha256)",
    "def login(user: str, password: str, api_key: str | None = None):",
    "connect(password=password, api_key=os.environ['K'], secret=self.secret)",
    'password = input("password: ")',
    'print("password: " + p)',
    "if password == other:",
    "API_KEY=${API_KEY}\nPASSWORD=\nPWD=/home/bob2",
    "api_key: The key to use.",
    "Here is the secret: be kind to all of them.",
    "Authorization: required for this route",
    "The key: patience. A token: gesture.",
    "key=PROJ-12",
    f"key={UUID}",
    "max_tokens=100 sort_key=ABC123 idempotency_key=ABC123",
    f"https://x.test:8080/a@b?pageToken={BODY}&next_page_token={JWT}",
    '{"key": "PROJ-12", "token": "Hello", "secret": false}',
    "sk-telecom-opens-a-data-centre-in-2026 task-" + BODY,
    "ssh://git@host/repo " + "0a1b" * 16,
    "A file starts with -----BEGIN PRIVATE KEY----- and so on.",
    "bob@example.com +1 415 555 0100",
    "https://x.test/users?$skipToken=Ab12Cd34&$deltatoken=Ab12Cd34",
    "New password: must have a digit",
    '{"Reset password": 1204, "unused_api_keys": 12, "password": "expired"}',
    '{"password": "${DB_PASSWORD}", "api_key": "<your key>", "secret": "****"}',
    "PASSWORD_FILE=/run/s1 SECRET_NAME=db-creds-v2 API_KEY_ID=ab12cd34 token_symbol=USDC2x",
    "  password:\n  build: ab12cd34",
    "password:\n  type: string\n  pattern: a1b2c3d4",
    '{"required": ["password", "address1"]}',
    "usage: login --password PASSWORD [--token TOKEN] --api-key <key> --password-stdin yes1234",
    "Pass --password to log in. The --secret flag is gone. Use --password --verbose.",
    "Run login <user> <password> and wait. <Key>photos/a1b2c3.jpg</Key><password></password>",
    "docker run -u 1000:1000 mysql -p 3306:3306",
    "docker login -p $TOKEN && docker run -p 8080:80; sshpass -e ssh -p 2222 db",
    '<string name="password">Password</string> rename("password", "field_12")',
    "Set-Cookie is a header. Authorization: approved",
    "ENV PASSWORD_FILE /run/s1\nENV API_KEY $API_KEY\nENV TOKEN_LIMIT 4096",
    "Password reset\nPassword v2 is out\nThe default password is wrong\nsecret db-creds-v2",
    "The machine at login has password rules. Please set password rules.",
    "secrets:\n  - db_password_v2\napi_keys:\n  - name: maps",
    "secret: |\n  host: db\n  port: 5432",
    'API_KEY=your-api-key-here {"api_key": "not configured", "auth": "oauth2"}',
]


@pytest.mark.parametrize(("template", "secret"), LEAKS, ids=range(len(LEAKS)))
def test_only_the_secret_is_masked(template, secret):
    assert scrub.text(template.replace("§", secret)) == template.replace("§", MASK)


@pytest.mark.parametrize(("template", "secret"), LEAKS, ids=range(len(LEAKS)))
def test_a_secret_is_masked_inside_json_too(template, secret):
    text = json.dumps({"body": template.replace("§", secret)})
    assert json.loads(scrub.text(text)) == {"body": template.replace("§", MASK)}


@pytest.mark.parametrize("text", HARMLESS, ids=range(len(HARMLESS)))
def test_harmless_text_is_left_alone(text):
    assert scrub.text(text) is text


def test_data_is_masked_by_field_name_without_mutation():
    def record(secret, number):
        return {
            "rows": [{"password": secret, "db_pass": number, "user": "bob"}],
            "headers": {"Set-Cookie": [secret], "X-API-Key": secret},
            "env": [{"name": "DB_PASSWORD", "value": secret}, {"name": "A", "value": "b"}],
            "client_secret": {"value": secret, "expires": 12},
        }

    data = record("hunter", 1234)
    before = copy.deepcopy(data)
    assert scrub.data(data) == record(MASK, MASK)
    assert data == before


def test_harmless_data_is_the_same_object():
    cursors = ["next_page_token", "pageToken", "continuation_token", "NextToken", "cursor"]
    data = {
        **dict.fromkeys(cursors, JWT),
        **dict.fromkeys(["idempotency_key", "sortKey", "sha", "id", "key", "public_key"], BODY),
        "usage": [{"input_tokens": 5, "token": 7, "secret": True, "api_key": None}],
        "properties": {"password": {"type": "string"}},
    }
    assert scrub.data(data) is data


@pytest.mark.parametrize("form", [lambda data: data, json.dumps, repr])
@pytest.mark.parametrize(
    "record",
    [
        lambda secret: {"MAIL_PASSWORD_DEV": secret, "accessToken2": secret},
        lambda secret: {"new_password_confirm": secret, "SecretBinary": secret},
        lambda secret: {"credentials": {"username": "bob1990", "mailer": secret}},
        lambda secret: {"password": {"new": secret, "changed_at": "2026-01-02T03:04:05Z"}},
        lambda secret: {"headers": [["Accept", "text/x-c99"], ["Proxy-Authorization", secret]]},
        lambda secret: {"args": ["serve", "--db-password", secret, "--port", "eth0:80"]},
        lambda secret: [{"OutputKey": "DbPassword", "OutputValue": secret}],
        lambda secret: {"setting": "smtp_password", "value": secret},
        lambda secret: [{"ParameterKey": "DBPassword", "ParameterValue": secret}],
    ],
)
def test_a_secret_is_found_by_a_prefix_a_parent_a_pair_or_a_flag(record, form):
    assert scrub.data(form(record("c0rrectH0rse"))) == form(record(MASK))


@pytest.mark.parametrize("form", [lambda data: data, json.dumps, repr])
@pytest.mark.parametrize(
    "data",
    [
        {"nextBackwardToken": "b/1234abcd", "ClientRequestToken": UUID, "quote_token": BODY},
        {"travel_authorization": "ETA-20931", "authorization": "pending review"},
        {"Change password": 2118, "total_access_keys": 31, "ORDER_KEY": "X77120"},
        {"season_pass": "SP2026x", "existingSecret": "db-creds", "cookie": "oatmeal"},
        {"secretKeyRef": {"name": "db-creds-v2", "key": "password1"}},
        {"api_keys": [{"id": "key_1a2b3c", "created_by": "user_4d5e6f", "status": "active"}]},
        {"token": {"symbol": "WETH9x", "address": "0xC02aaA39b223"}},
        {"columns": ["password", "address1"], "args": ["--password", "--verbose"]},
    ],
)
def test_ordinary_data_with_a_sensitive_word_is_left_alone(data, form):
    assert scrub.data(form(data)) == form(data)


def test_names_masked_alike_keep_their_values():
    cleaned = scrub.data({"sk-" + BODY: 1, "hf_" + BODY: 2})
    assert list(cleaned.values()) == [1, 2]
    assert BODY not in str(cleaned)


@pytest.mark.parametrize("spell", [str, quote, quote_plus, lambda s: json.dumps(s)[1:-1]])
@pytest.mark.parametrize("wrap", [str, SecretStr, lambda s: s + "\n"])
def test_registered_values_are_masked_however_spelt(spell, wrap):
    secret = 'é "open"/sesame'
    assert Scrubber([wrap(secret)]).text(f"<{spell(secret)}>") == f"<{MASK}>"


def test_overlapping_secrets_leave_nothing():
    assert Scrubber(["abcdefg", "efghijk"]).text("abcdefghijk!") == f"{MASK}!"


def test_a_registered_number_is_masked():
    assert Scrubber(["123456"]).data([123456, 7]) == [MASK, 7]


@pytest.mark.parametrize("secrets", [["abc"], [""], [None], "hunter22", SecretStr("hunter22")])
def test_unusable_secrets_are_refused(secrets):
    with pytest.raises(UsageError, match="secret"):
        Scrubber(secrets)


def test_knowing_finds_secrets_in_nested_objects():
    class Settings(BaseModel):
        one: SecretStr

    @dataclass(slots=True)
    class Deps:
        settings: Settings
        more: dict

    loop = SimpleNamespace(two=[SecretBytes(b"second")], short=SecretStr("a"))
    loop.again = loop
    wider = with_secrets_of(scrub, Deps(Settings(one="the first"), {"x": loop}))
    assert wider.text("the first, a second") == f"{MASK}, a {MASK}"
    assert scrub.text("the first") == "the first"
    assert with_secrets_of(scrub, None, {"a": [object()]}) is scrub


def test_knowing_finds_secrets_in_slots_private_attributes_and_read_only_dicts():
    class Client(BaseModel):
        _key: SecretStr = SecretStr("the first")

    class Slotted:
        __slots__ = ("key", "unset")

    slotted = Slotted()
    slotted.key = SecretStr("a second")
    wider = with_secrets_of(
        scrub, Client(), slotted, MappingProxyType({"key": SecretStr("a third")})
    )
    assert wider.text("the first, a second, a third") == f"{MASK}, {MASK}, {MASK}"


def test_knowing_passes_over_an_object_that_cannot_be_read():
    @dataclass(init=False, slots=True)
    class Detached:
        orders: list

        def __getattr__(self, name):
            raise RuntimeError("The database session has ended.")

    assert with_secrets_of(scrub, [Detached(), SecretStr("the first")]).text("the first") == MASK


def test_personal_data_is_masked_on_request():
    personal = Scrubber(personal=True)
    card = "4111" + " 1111" * 3
    for value in ["zoë@example.co.uk", "+44 20 7946 0958", "(415) 555-0100", card]:
        assert personal.text(f"Use {value}.") == f"Use {MASK}."
    others = f"{card[:-1]}2, 2026-01-02, 1700000000000, 10.0.0.1, {UUID}, lib@1.2.3"
    assert personal.text(others) == others


def test_the_detector_adds_to_the_rules():
    cleaned = Scrubber(detector=lambda text: ["Ada", ""]).data({"a": "Ada, key=FAKE123"})
    assert cleaned == {"a": f"{MASK}, key={MASK}"}


@pytest.mark.parametrize("detector", [int, lambda text: None, lambda text: [(0, 3)]])
def test_a_failing_detector_masks_everything(detector, caplog):
    assert Scrubber(detector=detector).text("Ada") == MASK
    assert "detector failed" in caplog.text
    assert "Ada" not in caplog.text


def test_masking_is_idempotent():
    rng = random.Random(4)
    pieces = [*"=:\"'\\\n [],@", "password", "key", "Cookie", "FAKE123", "://", "sk-", MASK, JWT]
    scrubber = Scrubber(["REDACT", "FAKE123="], personal=True)
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=12))
        once = scrubber.data({text: text})
        assert scrubber.data(once) is once


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        *["key=", "token='", "password=(", "eyJ-", "sk-a-", "://a:", "a.", "a@", "\\", " ", "key"],
        *["Bearer ", "<secret>", "<secret ", "--token ", "secrets:\n ", "secrets:{'", "curl -u "],
        *["name: secret\n", "[['secret',", "mysql "],
        *["ENV password ", "[secrets]\n", "passwords:\n- ", "token=|\n  pwd=|\n "],
    ],
)
def test_hostile_repetition_finishes(unit):
    """At this size a quadratic rule would stall the suite."""
    text = "@ token=" + unit * (100_000 // len(unit))
    assert Scrubber(personal=True).text(text + "\n\npassword=x").endswith(f"\npassword={MASK}")
