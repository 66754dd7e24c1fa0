"""Secrets are masked in any form, ordinary text keeps its bytes, and only a real marker stops a write."""

import base64
import datetime
import json
import math
import random
import re
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from gateway.config.loading import parse
from gateway.config.sanitise import Sanitise
from gateway.config.secrets import Secrets
from gateway.sanitising.formats import CREDENTIALS
from gateway.sanitising.prefilter import compile_prefilter
from gateway.sanitising.sanitiser import Sanitiser
from tests.support.gateway import reloaded
from tests.support.hosts import SESSION
from tests.support.markers import unsealed
from tests.support.servers import ROOT, node_server
from tests.test_sanitising import AWS, GITHUB, MASK, arriving, cleaned, noise, plain

HEX = "0123456789abcdef"
UUID = "5f0c3a9e-7b1d-4c2a-9e8f-1a2b3c4d5e6f"
PASSWORD = "p@ss w/rd:é+9&x"
ORDINARY = {
    "PGPASSWORD": "postgres",
    "MYSQL_PASS": "sunshine",
    "DB_PASSWORD": "shop_api",
    "NEO4J_PASSWORD": "password123",
    "REDIS_PWD": "123456",
    "OPENAI_API_KEY": "lm-studio",
    "BRAVE_API_KEY": "your-brave-api-key-here",
    "AUTH_PROVIDER": "github",
    "AUTH": "oauth2",
    "OAUTH_SCOPES": "read:user",
    "TOKENIZER": "cl100k_base",
    "TOKEN_ENCODING": "o200k_base",
    "MAX_TOKENS": "100000",
    "SORT_KEY": "@timestamp",
    "JIRA_PROJECT_KEY": "PLATFORM2",
    "PASSTHROUGH": "headers-and-query",
    "KEYCLOAK_REALM": "employees",
    "NOTION_DATABASE_ID": noise(32, HEX),
    "NOTION_ROOT_PAGE": noise(32, HEX[::-1]),
    "GITHUB_SHA": noise(40, HEX),
    "AZURE_TENANT_ID": UUID,
    "PARENT": "0a1b2c3d-7b1d-4c2a-9e8f-1a2b3c4d5e6f",
    "GOOGLE_SHEET_ID": noise(44),
    "LANGFUSE_PUBLIC_KEY": f"pk-lf-{noise(30, HEX)}",
    "GOOGLE_APPLICATION_CREDENTIALS": "credentials.json",
    "SIGNING_KEY": "keys/server-2.pem",
    "SSH_KEY": "id_ed25519",
    "NEO4J_AUTH": "neo4j/password",
    "AUTHENTICATION": "service-account",
    "SQL_AUTHENTICATION": "ActiveDirectoryDefault",
    "AZURE_AUTH": "DefaultAzureCredential",
    "TWILIO_ACCOUNT_SID": f"AC{noise(32, HEX[3:])}",
    "LLM": "Qwen/Qwen2.5-Coder-32B-Instruct",
}
COMPOSE = """services:
  db:
    image: postgres:16  # https://github.com/docker-library/postgres
    environment: {POSTGRES_PASSWORD: postgres, URL: "postgres://postgres:postgres@localhost/test"}
connect(password=password)
"""
TEXT = COMPOSE + "\n".join(ORDINARY.values()) + "\n"
FORMATS = Sanitiser(Sanitise(), Secrets())


def sanitiser_for(folder, **server):
    config = json.dumps({"servers": {"a": {"command": "a", **server}}}).encode()
    return Sanitiser(Sanitise(), parse(config, folder / "wicket.yaml", credentials_for=()).secrets)


def test_ordinary_values_are_left_alone_wherever_they_are_configured(tmp_path):
    pairs = ORDINARY.items()
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in pairs))
    options = [word for name, value in pairs for word in (f"--{name.lower().replace('_', '-')}", value)]
    urls = {
        "A": "postgres://postgres:postgres@db/shop",
        "B": "host=db password=password",
        "C": f"https://www.notion.so/{ORDINARY['NOTION_DATABASE_ID']}",
    }
    for server in ({}, {"env": ORDINARY | urls}, {"args": options}, {"args": [f"{a}={b}" for a, b in pairs]}):
        assert cleaned(TEXT, sanitiser_for(tmp_path, **server)) == TEXT


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("PGPASSWORD", "{}", "hunter22"),
        ("MYSQL_PASS", "{}", "correct-horse-battery"),
        ("SMTP_PASSWORD_PROD", "{}", "wqzkfmbtrlxcvnhp"),
        ("DB_PASSWORD", "{}", "CorrectHorseBatteryStaple"),
        ("DB_PASSWORD", "{}", "HGKQZMXUNAVI"),
        ("DB_PASSWORD", "{}", "Xk9mQ2vLw8Zr4Tb7.key"),
        ("DB_PASSWORD", "{}", "837462918374651"),
        ("DB_PASS_PROD", "{}", "Summer2024"),
        ("DB_PASSWORD_USER", "{}", "Summer2024!"),
        ("PASS_PHRASE", "{}", "blue-horse-river"),
        ("CLIENTSECRETVALUE", "{}", UUID),
        ("CONNECT_SID", "{}", noise(32)),
        ("OPENAI_KEY_PROJECT", "{}", noise(40)),
        ("DD_APP_KEY", "{}", noise(40, HEX)),
        ("HEROKU_API_KEY", "{}", UUID),
        ("VAULT_SECRET_ID", "{}", UUID),
        ("GITHUB_TOKEN_ORG", "{}", noise(40, HEX)),
        ("apiKey", "{}", noise(12)),
        ("AUTH_HEADER", "Bearer {}", "plain-words-only"),
        ("ACME", "{}", noise(32, HEX)),
        ("OPENAPI_MCP_HEADERS", '{{"Authorization": "Bearer {}"}}', noise(30)),
        ("DATABASE_URL", "postgres://app:{}@db/app", "s3cr3t!"),
        ("SENTRY_DSN", "https://{}@errors.example/1", noise(32, HEX)),
        ("RPC_URL", "https://node.example/v3/{}", noise(32, HEX)),
    ],
)
def test_a_real_secret_is_masked_wherever_it_appears(name, value, secret, tmp_path):
    assert cleaned(f"a{secret}b", sanitiser_for(tmp_path, env={name: value.format(secret)})) == f"a{MASK}b"


@pytest.mark.parametrize("secret", [UUID, noise(32)])
def test_a_random_value_in_the_query_of_an_endpoint_is_masked(secret, tmp_path):
    assert cleaned(secret, sanitiser_for(tmp_path, args=[f"https://a.example/mcp?id={secret}"])) == MASK


def test_a_weak_password_is_masked_after_its_own_name(tmp_path):
    sanitiser = sanitiser_for(tmp_path, env={"PGPASSWORD": "postgres"}, args=["--token", "sunshine"])
    for form in ("PGPASSWORD={}", 'x\n"PGPASSWORD": "{}",', "- name: PGPASSWORD\n  value: {}\n", "run --token {} -v"):
        secret = "sunshine" if "token" in form else "postgres"
        assert cleaned(form.format(secret), sanitiser) == form.format(MASK)
        assert json.loads(cleaned(json.dumps(form.format(secret)), sanitiser)) == form.format(MASK)

    def settings(password, token, aws):
        return {"v": {"PGUSER": "postgres", "PGPASSWORD": password, "argv": ["--token", token], "SecretAccessKey": aws}}

    assert sanitiser.clean(body := arriving(settings("postgres", "sunshine", noise(40)))) == 3
    assert plain(body) == settings(MASK, MASK, "[REDACTED:aws-secret-key]")


def test_a_secret_is_found_in_url_encoding():
    spellings = [quote(PASSWORD), quote(PASSWORD, safe=""), quote_plus(PASSWORD), quote(quote(PASSWORD, safe=""))]
    spellings.append(re.sub("%..", lambda escape: escape[0].lower(), spellings[1]))
    for spelling in spellings:
        assert cleaned(f"?a={spelling}&b", Sanitiser(Sanitise(), Secrets([PASSWORD]))) == f"?a={MASK}&b"
        assert cleaned(f"?a={spelling}&b", FORMATS, also=[PASSWORD]) == f"?a={MASK}&b"
        assert Secrets([PASSWORD]).mask(f"?a={spelling}&b") == f"?a={MASK}&b"


@pytest.mark.parametrize(
    "form",
    [
        'secretAccessKey := "{}"',
        "'aws_secret_access_key' => '{}',",
        "aws_secret_access_key\t{}",
        "AWS_SECRET_ACCESS_KEY        ?= {}",
        'os.environ["AWS_SECRET_ACCESS_KEY"] = "{}"',
        'aws_secret_key: str = "{}"',
        "aws configure set aws_secret_access_key {}",
        "AWS Secret Access Key [None]: {}",
        "<SecretAccessKey>{}</SecretAccessKey>",
        "- name: AWS_SECRET_ACCESS_KEY\n  value: {}",
        ".withSecretAccessKey(`{}`)",
    ],
)
def test_an_aws_secret_is_found_after(form):
    assert cleaned(form.format(noise(39) + "/"), FORMATS) == form.format("[REDACTED:aws-secret-key]")
    for ordinary in (noise(40, HEX), "readSecretFromTheEnvironmentOrTheKeyring"):
        assert cleaned(form.format(ordinary), FORMATS) == form.format(ordinary)


def test_an_aws_secret_is_found_after_its_id():
    assert cleaned(f"{AWS},{noise(40)}", FORMATS) == "[REDACTED:aws-key-id],[REDACTED:aws-secret-key]"


@pytest.fixture(scope="module")
def keys():
    """The same in every run."""
    rng, e = random.Random(1), 65537
    candidates = iter(lambda: rng.getrandbits(1024) | 3 << 1022 | 1, None)
    primes = (n for n in candidates if math.gcd(n, math.factorial(200)) == 1 and pow(2, n - 1, n) == 1)
    p, q = next(primes), next(primes)
    d = rsa.rsa_recover_private_exponent(e, p, q)
    numbers = p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), rsa.RSAPublicNumbers(e, p * q)
    return {
        "rsa": rsa.RSAPrivateNumbers(*numbers).private_key(),
        "ec": ec.derive_private_key(rng.getrandbits(255), ec.SECP256R1()),
        "ed25519": ed25519.Ed25519PrivateKey.from_private_bytes(rng.randbytes(32)),
    }


def lines_of(key, form=PrivateFormat.PKCS8):
    return key.private_bytes(Encoding.PEM, form, NoEncryption()).decode().splitlines()


def listings(lines):
    """The ways in which tools show lines."""
    for prefix in ("", "+", "-", "> ", "{:6}\t", "{:4}→", "deploy/id.pem:{}:"):
        text = "".join(f"{prefix.format(number)}{line}\n" for number, line in enumerate(lines, 8))
        yield from (text, text.replace("\n", "\r\n"), json.dumps(text), json.dumps(text).replace("/", "\\/"))
    yield "".join(f'  "{line}\\n" +\n' for line in lines)


@pytest.mark.parametrize(
    ("kind", "form"),
    [(kind, form) for kind in ("rsa", "ec", "ed25519") for form in ("PKCS8", "OpenSSH")]
    + [(kind, "TraditionalOpenSSL") for kind in ("rsa", "ec")],
)
def test_part_of_a_private_key_is_masked(keys, kind, form):
    lines = lines_of(keys[kind], getattr(PrivateFormat, form))
    if form == "OpenSSH":
        # As ssh-keygen wraps it.
        lines[1:-1] = textwrap.wrap("".join(lines[1:-1]), 70)
    parts = [lines, lines[1:], lines[:-1], lines[1:-1], lines[:3], lines[-3:]]
    if kind == "rsa":
        parts += [lines[start : start + 8] for start in range(6, 17, 2)]
    for part in parts:
        for text in listings(part):
            shown = cleaned(f"{'ordinary text, ' * 30}\n{text}\nthe end", FORMATS)
            assert "[REDACTED:private-key]" in shown and shown.endswith("\nthe end"), text
            assert not [line for line in part if len(line) >= 60 and line[20:40] in shown.replace("\\/", "/")], text


def test_digests_in_hex_do_not_make_a_result_be_decoded():
    digests = json.dumps([f"sha256:{noise(64, HEX)}", f"a\n{noise(128, HEX)}"])
    assert not compile_prefilter(known.clue for known in CREDENTIALS).search(digests.encode())


def test_certificates_and_other_base64_are_left_alone(keys):
    name, day = x509.Name.from_rfc4514_string("CN=a"), datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
    blocks = [textwrap.wrap(base64.b64encode(random.Random(1).randbytes(3000)).decode(), size) for size in (64, 70, 76)]
    for key in keys.values():
        draft = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day)
        blocks.append(draft.sign(keys["rsa"], hashes.SHA256()).public_bytes(Encoding.PEM).decode().splitlines())
        for encoding, form in ((Encoding.PEM, "SubjectPublicKeyInfo"), (Encoding.OpenSSH, "OpenSSH")):
            blocks.append(key.public_key().public_bytes(encoding, getattr(PublicFormat, form)).decode().splitlines())
    for lines in blocks:
        for text in (text for part in (lines, lines[1:], lines[1:-1], lines[2:]) for text in listings(part)):
            assert cleaned(text, FORMATS) == text
    certificate = "\n".join(blocks[3])
    bundle = "\n".join([certificate, *lines_of(keys["rsa"])[1:], certificate])
    assert cleaned(bundle, FORMATS) == f"{certificate}\n[REDACTED:private-key]\n{certificate}"


@pytest.fixture(scope="module")
def shared(module_wicket):
    module_wicket.files = module_wicket.folder / "files"
    module_wicket.files.mkdir()
    other = {**node_server("server-everything"), "env": ORDINARY | {"API_TOKEN": PASSWORD}}
    return module_wicket.serve({"fs": node_server("server-filesystem", module_wicket.files), "db": other})


def read(wicket, text, **options):
    (path := wicket.files / "file.txt").write_text(text, "utf-8")
    return wicket.host().text("fs__read_text_file", path=str(path), **options)


@pytest.mark.parametrize("text", [TEXT, (ROOT / "docs/sanitising.md").read_text("utf-8")], ids=["settings", "docs"])
def test_a_file_with_no_secret_is_read_and_saved_byte_for_byte(shared, text):
    shared.host().text("fs__write_file", path=str(shared.files / "copy.txt"), content=read(shared, text))
    assert (shared.files / "copy.txt").read_text("utf-8") == text


def test_a_server_does_not_show_its_weak_password_even_after_a_reload(shared):
    shared.config["approvals"] = {"wait": "1s"}
    reloaded(shared)
    seen = json.loads(unsealed(shared.host().text("db__get-env")))
    assert (seen["PGPASSWORD"], seen["API_TOKEN"], seen["AUTH_PROVIDER"]) == (MASK, MASK, "github")


def test_secrets_in_files_are_masked(shared, keys):
    assert unsealed(read(shared, "\n".join(lines_of(keys["rsa"])), tail=20)) == "[REDACTED:private-key]"
    text = f"https://a.example/?p={quote_plus(PASSWORD)}\nsecretAccessKey := {noise(40)}"
    assert unsealed(read(shared, text)) == f"https://a.example/?p={MASK}\nsecretAccessKey := [REDACTED:aws-secret-key]"


def test_a_marker_stops_a_write_in_every_process_and_the_advice_keeps_the_text(shared):
    masked, path = read(shared, f"token = {GITHUB}\nretries = 1\n"), str(shared.files / "file.txt")
    shared.restart()
    shared.config["approvals"] = {"wait": "2s"}
    reloaded(shared)
    host = shared.host(revision=SESSION)
    assert "Make an edit that touches only other text" in host.refusal("fs__write_file", path=path, content=masked)
    called = shared.run(
        "call", "-p", "admin", "fs__write_file", json.dumps({"path": path, "content": masked}), status=1
    )
    assert "over the real thing" in called.stdout + called.stderr
    host.text("fs__edit_file", path=path, edits=[{"oldText": "retries = 1", "newText": "retries = 2"}])
    assert (shared.files / "file.txt").read_text() == f"token = {GITHUB}\nretries = 2\n"
