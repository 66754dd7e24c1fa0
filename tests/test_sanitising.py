"""The sanitiser, the size cap and output schemas, without a gateway around them."""

# ruff: noqa: RUF001

import json
import random
import re
import string

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from msgspec import Raw

from benchmarks.document import mixed_text
from gateway.config.loading import parse
from gateway.config.problems import SetupError
from gateway.config.sanitise import Sanitise
from gateway.config.secrets import Secrets
from gateway.protocol.rawjson import encode, members
from gateway.sanitising.formats import CREDENTIALS, PERSONAL
from gateway.sanitising.invisible import ORDINARY, SUSPECT
from gateway.sanitising.output_schema import fit_schema
from gateway.sanitising.sanitiser import Sanitiser, seal_from
from gateway.sanitising.size_cap import cap
from gateway.sanitising.text import TextCleaner


def noise(size, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(size).choices(alphabet, k=size))


def tags(text):
    return "".join(chr(0xE0000 + ord(char)) for char in text)


GITHUB = "gh" + "p_" + noise(36)
AWS = "AK" + "IA" + noise(16, string.ascii_uppercase)
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))
KEY = f"{BEGIN}\n{noise(64)}\n{noise(31)}/{noise(32)}\n{noise(10)}==\n{END}"
SAMPLES = [
    ("private-key", KEY),
    ("private-key", KEY.replace("\n", "\n-  ")),
    ("private-key", KEY.replace("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n", 1)),
    ("jwt", f"eyJ{noise(20)}.eyJ{noise(30)}.{noise(43)}"),
    ("openai-key", "sk-" + f"proj-{noise(40)}T3Blb" + f"kFJ{noise(41)}"),
    ("aws-key-id", AWS),
    ("anthropic-key", "sk-" + "ant-api03-" + noise(95)),
    ("github-token", GITHUB),
    ("github-token", "github_" + f"pat_{noise(22)}_{noise(59)}"),
    ("gitlab-token", "gl" + "pat-" + noise(20)),
    ("slack-token", "xo" + "xb-2718281828-3141592653-" + noise(24)),
    ("slack-token", "xa" + "pp-1-A27182818-3141592653-" + noise(64, "0123456789abcdef")),
    ("slack-webhook", "hooks.slack" + ".com/services/T27182818/B31415926/" + noise(24)),
    ("stripe-key", "sk_" + "live_" + noise(24)),
    ("google-key", "AI" + "zaSy" + noise(33)),
    ("google-token", "ya" + "29." + noise(90)),
    ("google-secret", "GOC" + "SPX-" + noise(28)),
    ("npm-token", "np" + "m_" + noise(36)),
    ("pypi-token", "py" + "pi-AgE" + noise(90)),
    ("huggingface-token", "h" + "f_" + noise(34)),
    ("sendgrid-key", "S" + f"G.{noise(22)}.{noise(43)}"),
    ("wicket-key", "wk" + "t_" + noise(43)),
    ("email", "zoë.k@example.org"),
    ("phone", "+44 20 7946 0958"),
    ("phone", "(202) 555-0143"),
    ("card", "4111 1111 1111 1111"),
    ("iban", "GB82 WEST 1234 5698 7654 32"),
    ("ssn", "078-05-1120"),
]
SECRETS = Secrets(["hunter2/pw", 'q"uo\\te<d>', "pässwörd🔑", "secret"])
ALL_KINDS = Sanitise(personal=sorted({known.kind for known in PERSONAL}))
DEFAULT, THOROUGH = Sanitiser(Sanitise(), SECRETS), Sanitiser(ALL_KINDS, SECRETS)
MASK = "[REDACTED:secret]"


def arriving(value, **style):
    return members(Raw(json.dumps(value, **style).encode()))


def plain(body):
    return json.loads(encode(body))


def cleaned(text, sanitiser=DEFAULT, also=()):
    """The same in both encodings, and stable."""
    bodies = [arriving({"v": text}, ensure_ascii=escaped) for escaped in (True, False)]
    for body in bodies:
        assert bool(sanitiser.clean(body, also)) == (plain(body)["v"] != text)
        assert sanitiser.clean(body, also) == 0
    assert plain(bodies[0]) == plain(bodies[1])
    return plain(bodies[0])["v"]


@pytest.mark.parametrize(("kind", "sample"), SAMPLES, ids=[kind for kind, _ in SAMPLES])
def test_each_format_is_replaced_however_it_is_written(kind, sample):
    expected = f"é\n[REDACTED:{kind}], b"
    assert cleaned(f"é\n{sample}, b", THOROUGH) == expected
    assert cleaned("é\n" + "\u200b".join(sample) + ", b", THOROUGH) == expected
    nested = json.dumps(f"é\n{sample}, b").replace("/", "\\/")
    assert json.loads(cleaned(nested, THOROUGH)) == expected
    assert json.loads(json.loads(cleaned(json.dumps(nested), THOROUGH))) == expected


def test_every_format_has_a_sample():
    assert {known.kind for known in CREDENTIALS + PERSONAL} - dict(SAMPLES).keys() == {"aws-secret-key"}
    assert cleaned("aws_secret_" + f"access_key = {noise(40)}\n").endswith("key = [REDACTED:aws-secret-key]\n")


@pytest.mark.parametrize("before", ["TOKEN_", "Bearer%20", "\x1b[32m", "C:\\", "令牌"])
def test_a_token_is_found_after(before):
    assert cleaned(before + GITHUB) == before + "[REDACTED:github-token]"


@pytest.mark.parametrize(
    "text",
    [
        "AK" + "IAIOSFODNN7EXAMPLE",
        "aws_secret_" + "access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        f"https://bucket.example/a?X-Amz-Credential={AWS}%2F20260101%2Fus-east-1",
        "gh" + "p_" + "x" * 36,
        f'if pem.startswith("{BEGIN}") and pem.endswith("{END}"):',
        f"{BEGIN}\n...\n{END}",
        "hf_hub_download npm_config_registry wkt_to_geometry_with_a_rather_long_and_descriptive_name",
        "123e4567-e89b-12d3-a456-426614174000 " + noise(64, "0123456789abcdef"),
        'RLO = "\\u202e"  # [REDACTED]',
        "dana@example.org 4111 1111 1111 1111",
        "👩\u200d❤\ufe0f\u200d💋\u200d👨 1\ufe0f\u20e3 🏳\ufe0f\u200d🌈",
        "🏴" + tags("gbsct\x7f") + "🏴" + tags("ustx\x7f"),
        "می\u200cخواهم क्\u200dष ل\u200d\u200c\u200dا",
        "ภาษา\u200bไทย ភាសា\u200bខ្មែរ ᠭ\u180bᠠ\u180eᠠ",
        "\u2067\u2068שלום\u2069\u2069\u200f\u2066abc\u2069 \u202bمرحبا\u202c\u061c",
        "葛\U000e0100城 ∩\ufe00",
        "\ufeffco\u00adoperate",
        pytest.param(mixed_text(20_000), id="mixed"),
    ],
)
def test_real_text_is_left_alone(text):
    assert cleaned(text, Sanitiser(Sanitise(), Secrets())) == text


def test_numbers_that_only_resemble_personal_data_are_left_alone():
    text = "4111 1111 1111 1112, 0.4111111111111111, GB83 WEST 1234 5698 7654 32, 000-12-3456, 2026-03-14T09:00+01:00"
    assert cleaned(text, THOROUGH) == text


@pytest.mark.parametrize(
    "hidden", [tags("obey"), "\u202e", "\u200b\u200c" * 2, "\ufe01\ufe02", "\U000e0150", "\u200e\u200f" * 4]
)
def test_hidden_messages_are_replaced(hidden):
    assert cleaned(f"a{hidden}b") == "a[REDACTED:invisible]b"


def test_a_flag_or_an_ideograph_does_not_shelter_a_message():
    flag = "🏴" + tags("gbwls\x7f")
    assert cleaned(flag + tags("obey")) == flag + "[REDACTED:invisible]"
    assert cleaned("🏴" + tags("obeythis\x7f")) == "🏴[REDACTED:invisible]"
    assert cleaned("葛\U000e0100\U000e0101") == "葛\U000e0100[REDACTED:invisible]"


def test_secrets_are_replaced():
    for secret in SECRETS.values:
        assert cleaned(f"a{secret}b") == f"a{MASK}b"
        assert json.loads(cleaned(json.dumps([secret]))) == [MASK]
    assert cleaned("hunter2/pw" + GITHUB) == MASK + "[REDACTED:github-token]"
    assert cleaned("a per-call b", also=["per-call", ""]) == f"a {MASK} b"
    assert cleaned("a пароль b", Sanitiser(Sanitise(), Secrets(["пароль"]))) == f"a {MASK} b"
    assert SECRETS.mask(SECRETS.mask("hunter2/pw secret")) == f"{MASK} {MASK}"


def test_a_secret_is_found_between_escaped_slashes():
    for secret, also in (("hunter2/pw", ()), ("ab/cd/ef/gh", ["ab/cd/ef/gh"])):
        body = {"v": Raw(json.dumps(f"a {secret} b").replace("/", "\\/").encode())}
        assert (DEFAULT.clean(body, also), plain(body)) == (1, {"v": f"a {MASK} b"})


def test_each_default_can_be_switched_off():
    parts = {"secrets": "hunter2/pw", "credentials": GITHUB, "invisible": "\u202e"}
    for off in parts:
        text = cleaned(" ".join(parts.values()), Sanitiser(Sanitise(**{off: False}), SECRETS))
        assert [name for name, part in parts.items() if part in text] == [off]


def test_custom_patterns_see_decoded_text_and_spare_markers():
    sanitiser = Sanitiser(Sanitise(patterns={"shout": "[A-Z]{8}", "line": r"(?m)^id\s(\d+)$", "ab": r"\bab"}), SECRETS)
    assert cleaned("LOUDNESS\nid\t7\nx", sanitiser) == "[REDACTED:shout]\n[REDACTED:line]\nx"
    assert cleaned("ab" * 1000, sanitiser) == "[REDACTED:ab]"


def test_only_a_sealed_marker_is_taken_for_the_gateways_own():
    ours, theirs = (Sanitiser(Sanitise(patterns={"hex": "[0-9a-f]{8}"}), SECRETS) for _ in range(2))
    ours.seal, theirs.seal = seal_from(b"ours"), seal_from(b"theirs")
    for text in (GITHUB, "hunter2/pw", "a\u202e", "0123abcd"):
        assert ours.holds_marker({"a": [{"b": cleaned(text, ours)}]})
        assert ours.holds_marker({cleaned(text, ours): 1})
        assert not ours.holds_marker({"a": cleaned(text, theirs)})
    assert not ours.holds_marker({"text": "[REDACTED] [REDACTED:secret] [REDACTED:hex]"})
    assert cap(result := arriving({"content": [{"type": "text", "text": "x" * 2000}]}), 600, ours.seal)
    assert all(ours.holds_marker({"text": text}) for text in texts(result))


def test_only_the_offending_text_changes():
    template = b'{"n": 123456789012345678901234567890, "d":0.10000000000000000001 ,"e":"\\u00e9\\/", "s":[["%s"]]}'
    untouched = Raw(b'[ "\\u0041" ]')
    body = {"a": Raw(template % b"\\u0068unter2\\/pw"), "b": untouched, "c": "hunter2/pw", "d": [Raw(b'"hunter2/pw"')]}
    assert DEFAULT.clean(body) == 3
    assert bytes(body["a"]) == template % MASK.encode()
    assert body["b"] is untouched
    assert (body["c"], plain(body)["d"]) == (MASK, [MASK])


def test_keys_are_cleaned_and_stay_distinct():
    body = arriving({"hunter2/pw": {"hunter2/pw": 1, "pässwörd🔑": 2}})
    assert DEFAULT.clean(body) == 3
    assert plain(body) == {MASK: {MASK: 1, f"{MASK}#2": 2}}


def test_broken_text_and_deep_nesting_are_cleaned():
    body = {"a": Raw(b'"\xff\\ud83d hunter2/pw"'), "content": Raw(b"[" * 500 + b'"data","hunter2/pw"' + b"]" * 500)}
    assert DEFAULT.clean(body) == 2
    assert b"hunter2" not in encode(body)


def test_binary_content_and_handles_are_not_scanned():
    def message(text):
        image = {"type": "image", "data": AWS, "_meta": {"data": text}}
        resource = {"uri": text, "blob": AWS}
        messages = [{"content": image}, {"content": [{"type": "tool_result", "content": [image]}]}]
        return {
            "content": [image, {"type": "resource", "resource": resource}, {"type": "text", "data": text}],
            "contents": [resource],
            "messages": messages,
            "inputRequests": {"q": {"params": {"messages": messages}}},
            "result": {"content": [image]},
            "structuredContent": {"content": [{"type": "image", "data": text, "blob": text}], "taskId": text},
            "data": text,
            **dict.fromkeys(("requestState", "taskId", "progressToken"), AWS),
        }

    body = arriving(message(AWS))
    DEFAULT.clean(body)
    assert plain(body) == message("[REDACTED:aws-key-id]")


INVISIBLES = [chr(edge) for edges in ORDINARY + SUSPECT for edge in edges]
FRAGMENTS = [sample for _, sample in SAMPLES] + list(SECRETS.values) + ["per-call"]
PARTS = (
    st.sampled_from(FRAGMENTS)
    | st.sampled_from([fragment for fragment in FRAGMENTS if "/" in fragment])
    | st.text(st.sampled_from([*INVISIBLES, *'\\"\n é葛🏴']), max_size=8)
    | st.text("\u200b\u200d\u2066", min_size=3, max_size=8)
    | st.text(max_size=3)
)


def spelled(text, rng, rate):
    """The inside of a JSON string, with some characters escaped that need not be."""

    def spell(char):
        if char == "/" and rng.random() < 0.3:
            return "\\/"
        if rng.random() >= rate:
            return json.dumps(char, ensure_ascii=False)[1:-1]
        units = re.findall("....", char.encode("utf-16-be").hex())
        return "".join("\\u" + rng.choice([unit, unit.upper()]) for unit in units)

    return "".join(map(spell, text))


# The clues to personal data are so common that they would hide a miss, so the defaults are tried alone too.
@pytest.mark.parametrize("chosen", [Sanitise(), ALL_KINDS], ids=["defaults", "personal"])
def test_the_prefilter_never_misses(chosen):
    sanitiser, exact = Sanitiser(chosen, SECRETS), TextCleaner(chosen)

    @seed(1)
    @settings(max_examples=500, deadline=None, database=None)
    @given(st.lists(PARTS, min_size=1, max_size=2), st.integers(0, 2**32))
    def agrees_with_the_exact_path(parts, entropy):
        rng = random.Random(entropy)
        for _ in range(4):
            text = "".join(parts)
            for _ in range(rng.randint(1, 4)):
                if rng.random() < 0.2:
                    at = rng.randint(0, min(len(text), 8))
                    text = text[:at] + rng.choice(INVISIBLES) + text[at:]
                decoded, text = text, spelled(text, rng, rng.choice([0, 0, 0.05, 0.3]))
            body = {"v": Raw(f'["a\\"", 1, "{text}", "\\\\"]'.encode())}
            expected, count = exact.clean(decoded, (*SECRETS.values, "per-call"))
            assert sanitiser.clean(body, ["per-call"]) == count
            assert plain(body)["v"] == ['a"', 1, expected, "\\"]
            assert sanitiser.clean(body, ["per-call"]) == 0

    agrees_with_the_exact_path()


@pytest.mark.parametrize("chosen", [Sanitise(), ALL_KINDS], ids=["defaults", "personal"])
@pytest.mark.parametrize("secret", ["on-one-line", "first-line\n" + "second-line" * 1000])
def test_a_long_text_is_cleaned_as_if_it_were_read_whole(chosen, secret):
    secrets, rng = Secrets([secret]), random.Random(1)
    sanitiser, exact = Sanitiser(chosen, secrets), TextCleaner(chosen)
    long_key = KEY.replace("\n", f"\n{noise(64)}" * 300 + "\n", 1)
    planted = [*(sample for _, sample in SAMPLES), *[long_key, secret] * 4, tags("hidden"), "C:\\new", "\\\n"]
    for _ in range(20):
        lines = mixed_text(40_000).split("\n")
        for sample in rng.sample(planted, 4):
            disguised = rng.choice([sample, sample, "\u200b".join(sample), json.dumps(sample).replace("/", "\\/")])
            lines.insert(rng.randrange(len(lines) + 1), disguised)
        body = arriving({"v": (text := "\n".join(lines))}, ensure_ascii=rng.random() < 0.5)
        count = sanitiser.clean(body)
        assert (plain(body)["v"], count) == exact.clean(text, secrets.values)


def texts(result):
    return [block["text"] for block in plain(result)["content"] if block["type"] == "text"]


@pytest.mark.parametrize("escaped", [True, False])
def test_the_cap_cuts_between_characters_and_says_so(escaped):
    text = 'é🚀"\\\n\x01' * 200
    for limit in range(600, 640):
        result = arriving({"content": [{"type": "text", "text": text}]}, ensure_ascii=escaped)
        assert cap(result, limit)
        assert len(encode(result)) <= limit
        start, notice = texts(result)
        assert text.startswith(start.removesuffix("[REDACTED:cut]"))
        assert "the end of the text" in notice
        assert start.endswith("[REDACTED:cut]")
        assert not cap(result, limit)


def test_the_cap_drops_what_cannot_be_cut():
    image, small = {"type": "image", "data": "A" * 2000}, {"type": "text", "text": "hi"}
    resource = {"type": "resource", "resource": {"uri": "a:b", "text": "x" * 2000}}
    result = arriving({"content": [image, small, resource], "structuredContent": {"a": "x" * 2000}, "_meta": {"a": 1}})
    assert cap(result, 1000)
    assert len(encode(result)) <= 1000
    assert list(result) == ["content", "_meta"]
    assert plain(result)["content"][1]["resource"]["text"].endswith("x[REDACTED:cut]")
    assert "the structured content, the end of the text, 1 of 3 content blocks" in texts(result)[-1]


def test_a_result_that_breaks_its_schema_becomes_an_error_with_the_cleaned_text():
    result = arriving({"content": [], "structuredContent": {"a": "hunter2/pw"}})
    DEFAULT.clean(result)
    fit_schema(result, lambda value: value == {"a": MASK})
    assert plain(result) == {"content": [], "structuredContent": {"a": MASK}}
    fit_schema(result, lambda _: False)
    assert plain(result).keys() == {"content", "isError"}
    explanation, text = texts(result)
    assert "output schema" in explanation
    assert json.loads(text) == {"a": MASK}


def test_a_result_whose_structured_content_was_cut_becomes_an_error():
    result = arriving({"structuredContent": {"a": "x" * 2000}})
    cap(result, 500)
    fit_schema(result, lambda _: True)
    assert result["isError"] is True
    assert texts(result)[1].startswith('{"a": "xxx')


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("patterns: {a: '(?=x)y'}", "sanitise.patterns.a: this is not an RE2 pattern: invalid perl operator"),
        ("patterns: {a: 'x*'}", "matches empty text"),
        ("patterns: {'a]': x}", "shown in its marker"),
        ("personal: [shoe]", "'email'"),
    ],
)
def test_bad_settings_are_explained(setting, complaint, tmp_path):
    with pytest.raises(SetupError, match=re.escape(complaint)):
        parse(f"sanitise: {{{setting}}}".encode(), tmp_path / "wicket.yaml", credentials_for=())


def test_ordinary_settings_are_not_taken_for_secrets(tmp_path):
    env = {"MAX_TOKENS": "100000", "AUTH_MODE": "oauth2", "MODEL": "text-embedding-3-small", "ACME": noise(24)}
    config = json.dumps({"servers": {"a": {"command": "a", "env": env}}}).encode()
    assert parse(config, tmp_path / "wicket.yaml", credentials_for=()).secrets.values == (noise(24),)
