"""Spam whose HTML hides ham text before or after the visible content."""

import email
import html
import random

import pytest

from bench.test_training_patterns import filter_by_label, get_mails, split_corpus, train_classifier

PADDING_BYTES = 6000
HIDING_TEMPLATES = {
    "display": '<div style="display:none">{}</div>',
    "visibility": '<div style="visibility:hidden">{}</div>',
    "font size": '<span style="font-size:0">{}</span>',
    "opacity": '<div style="opacity:0">{}</div>',
    "no height": '<div style="max-height:0;overflow:hidden">{}</div>',
    "off the screen": '<div style="position:absolute;left:-9999px">{}</div>',
    "colour": '<div style="background:#fff;color:#fefefe">{}</div>',
    "attribute": "<p hidden>{}</p>",
    "class": '<style>.note{{display:none}}</style><div class="note">{}</div>',
    "template": "<template>{}</template>",
}


def find_parts(message, media_type):
    return [part for part in message.walk() if part.get_content_type() == media_type]


def pad_html(mail, prefix="", suffix=""):
    message = email.message_from_bytes(mail)
    part = find_parts(message, "text/html")[0]
    html_bytes = prefix.encode() + part.get_payload(decode=True) + suffix.encode()
    del part["Content-Transfer-Encoding"]
    part.set_payload(html_bytes.decode("ascii", "surrogateescape"))
    return message.as_bytes(policy=message.policy.clone(max_line_length=None))


@pytest.fixture(scope="module")
def scenario():
    """A classifier, the HTML spam that it detects, and text from its training ham."""
    train_set, test_set = split_corpus("spamassassin")
    classifier = train_classifier(train_set)
    spam = [
        mail
        for mail in get_mails(filter_by_label("spam", test_set))
        if find_parts(email.message_from_bytes(mail), "text/html")
    ]
    detected_spam = [mail for mail in spam if classifier.classify(pad_html(mail)).verdict == "spam"]
    ham = (
        email.message_from_bytes(mail)
        for mail in get_mails(filter_by_label("ham", train_set))[:500]
    )
    texts = (
        part.get_payload(decode=True)
        for message in ham
        for part in find_parts(message, "text/plain")
    )
    return classifier, detected_spam, b" ".join(texts).decode("ascii", "ignore")


@pytest.mark.parametrize("technique", HIDING_TEMPLATES)
def test_hidden_ham_text_does_not_prevent_detection(metrics, scenario, technique):
    classifier, detected_spam, ham_text = scenario
    starts = random.Random(0).sample(range(len(ham_text) - PADDING_BYTES), len(detected_spam))
    paddings = [
        HIDING_TEMPLATES[technique].format(html.escape(ham_text[start : start + PADDING_BYTES]))
        for start in starts
    ]
    for position, keyword in (("before", "prefix"), ("after", "suffix")):
        spam = [
            pad_html(mail, **{keyword: text})
            for mail, text in zip(detected_spam, paddings, strict=True)
        ]
        detected_count = sum(result.verdict == "spam" for result in classifier.classify_many(spam))
        name = f"ham hidden by {technique}, {position}: % of caught spam kept"
        metrics.record_high(
            name, 100 * detected_count / len(detected_spam), 95, f"of {len(detected_spam)}"
        )
