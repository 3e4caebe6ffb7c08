"""The slowest known inputs, at the message size limit."""

import base64
import functools

import pytest

from bench.timing import measure_seconds
from fastnb import Classifier
from fastnb.kernels.abi.constants import MAX_DEPTH, MAX_MESSAGE_BYTES
from tests.kernels.test_html_limits import PATHOLOGICAL_PATTERNS, build_pathological_mail

MULTIPART_HEADER = b"Content-Type: multipart/mixed; boundary=b\n\n"
DEEP_NESTING = b"".join(
    b"Content-Type: multipart/mixed; boundary=%02d\n\n--%02d\n" % (n, n) for n in range(MAX_DEPTH)
)
HTML_PART_HEADER = b"--b\nContent-Type: text/html\n\n"
PARAMETER_SECTIONS = b"".join(b"; name*%d=a; charset*%d=a" % (n, n) for n in range(32))
RARE_CHARSET_WORDS = b"=?iso-2022-jp?q?a?= =?hz?q?a?= " * 500
# Each case is a prefix, and a unit that is repeated up to `MAX_MESSAGE_BYTES`.
CASES = {
    "short fields": (b"", b"a:\n"),
    "long names": (b"", b"x-ms-x-ms-" * 6 + b":\n"),
    "broken lines": (b"To: a\n", b"x\nabcdefg:\ny\nto:\n"),
    "subjects": (b"", b"Subject: spam " + b"[" * 16_000 + b"\n"),
    "subject tags": (b"", b"Subject: spam " + b"(a:" * 5000 + b"\n"),
    "rare charsets in fields": (b"", b"Subject: " + RARE_CHARSET_WORDS + b"\n"),
    "rare charsets in names": (
        MULTIPART_HEADER,
        b'--b\nContent-Type: a/b; name="' + RARE_CHARSET_WORDS + b'"\n\n',
    ),
    "envelope lines": (b"", b"From \n"),
    "empty parts": (MULTIPART_HEADER, b"--b\n"),
    "parts' fields": (MULTIPART_HEADER, b"--b\n" + b"a:\n" * 9000),
    "parameters": (
        MULTIPART_HEADER,
        b"--b\nContent-Type: text/plain" + b";" * 14_800 + PARAMETER_SECTIONS + b"\n\nx\n",
    ),
    "dashes under deep nesting": (DEEP_NESTING, b"--9\n--99--\n"),
    "empty parts under deep nesting": (DEEP_NESTING, b"--63\n"),
    "nested multiparts": (b"", MULTIPART_HEADER + b"--b\n"),
    "forwarded mail": (b"", b"Content-Type: message/rfc822\n\n"),
    "encoded forwards": (
        b"",
        b"Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n",
    ),
    "wrappers": (
        b"",
        b"X-Spam-Flag: a\n"
        + MULTIPART_HEADER
        + b"--b\n\n--b\nContent-Type: a; x-spam-type=original\n\n",
    ),
    "words": (MULTIPART_HEADER, b"--b\n\n" + b"a ! " * 100_000 + b"\n"),
    "look-alikes": (MULTIPART_HEADER, b"--b\n\n" + "aа aб ".encode() * 50_000 + b"\n"),
    "links": (MULTIPART_HEADER, b"--b\n\n" + b"://1 ://google.com/url?q=%41&" * 20_000 + b"\n"),
    "links with no end": (b"\n", b"://a,"),
    "nested HTML": (
        MULTIPART_HEADER,
        HTML_PART_HEADER + b'<div style="color:red"><b class=a>' * 30_000 + b"\n",
    ),
    "UTF-16": (
        MULTIPART_HEADER,
        b"--b\nContent-Transfer-Encoding: base64\n\n" + base64.encodebytes(b"\xff\xfe" * 200),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_worst_case_mail_scores_within_one_second(workloads, metrics, name):
    (prefix, unit), classifier = CASES[name], Classifier()
    message = prefix + unit * (MAX_MESSAGE_BYTES // len(unit))
    duration = min(measure_seconds(lambda: classifier.score(message)) for _ in range(2))
    metrics.record_low(f"32 MiB of {name}: seconds", duration, 1)


def test_worst_case_html_scores_within_one_second(metrics):
    classifier, messages = (
        Classifier(),
        (build_pathological_mail(*parts) for parts in PATHOLOGICAL_PATTERNS),
    )
    max_duration = max(
        measure_seconds(functools.partial(classifier.score, message)) for message in messages
    )
    metrics.record_low("2 MiB of the slowest HTML: seconds", max_duration, 1)
