import email
import json
import re

import pytest

import fastnb
from tests.support import MAIL_FORMS, load_raw_mail

CASES = json.loads((MAIL_FORMS / "expected.json").read_text())


def extract_token_texts(message):
    return {token.text for token in fastnb.tokens(message, pairs=False)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_mail_form_yields_expected_tokens(case):
    messages = list(fastnb.read_mailbox(MAIL_FORMS / case["file"]))
    tokens = {token for message in messages for token in fastnb.tokens(message)}
    token_texts = {token.text for token in tokens}
    assert len(messages) == case["messages"]
    for word in case["words"]:
        assert {token.text for token in fastnb.tokens(word)} <= token_texts
    assert set(case.get("cjk", [])) <= token_texts
    assert not token_texts & set(case["absent"])
    assert not tokens & {(word, "body") for word in case.get("not_in_body", [])}
    assert tokens >= {(host, "link") for host in case.get("links", [])}


def iter_plain_text(message):
    for part in email.message_from_bytes(message).walk():
        if part.get_content_type() == "text/plain":
            data, charset = part.get_payload(decode=True), part.get_content_charset("utf-8")
            try:
                yield data.decode("utf-8" if "ascii" in charset else charset, "replace")
            except LookupError:
                yield data.decode(errors="replace")


@pytest.mark.long
@pytest.mark.parametrize("corpus", ["format-tests", "spamassassin", "modern-spam"])
def test_tokens_include_words_from_email_package(corpus):
    expected_count = match_count = 0
    for message in load_raw_mail(corpus):
        expected = extract_token_texts(
            " ".join(re.findall(r"\w+", " ".join(iter_plain_text(message))))
        )
        expected_count += len(expected)
        match_count += len(expected & extract_token_texts(message))
    assert expected_count > 500
    assert match_count / expected_count >= 0.99
