"""The spamd protocol's handlers: take a `Request`, and return its `Response`."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from fastnb import Classifier, Clue, Result, __version__
from fastnb.delivery import metrics
from fastnb.delivery.errors import RequestError
from fastnb.delivery.gtube import GTUBE_LOG_ODDS, has_gtube
from fastnb.delivery.model_registry import ModelRegistry
from fastnb.delivery.request import SMALL_MAIL_BYTES, Request
from fastnb.delivery.verdict_headers import MailRewriter

_MAX_REPORT_CLUES = 10
_MAX_CLUE_LENGTH = 60  # keeps a report line within the 78 characters recommended for a header
# Mail rules search headers for "yes", so its last letter is escaped too.
_UNSAFE_PATTERN = re.compile(r"[^A-Za-z0-9 !#.@_-]|(?<=[Yy][Ee])[Ss]")

_REQUIRED_SCORE = 5.0  # rules written for spamd expect this threshold
_MAX_SCORE = 999.9  # keeps the score to three digits before the point


class Response(NamedTuple):
    """A reply and its `outcome` for the log. `body` is separate from `head` to avoid a copy."""

    outcome: str
    head: bytes
    body: bytes = b""


class _Classification(NamedTuple):
    result: Result
    score: float  # on spamd's scale
    clues: Sequence[Clue]

    @property
    def is_spam(self) -> bool:
        return self.result.verdict == "spam"

    @property
    def symbols(self) -> str:
        """The equivalent of SpamAssassin's list of matched rules."""
        return f"FASTNB_{self.result.verdict.upper()}" + ",GTUBE" * (self is _GTUBE_CLASSIFICATION)


_GTUBE_CLASSIFICATION = _Classification(
    Result("spam", GTUBE_LOG_ODDS, 1.0), _MAX_SCORE, [Clue("GTUBE", "test", 0, 0, GTUBE_LOG_ODDS)]
)


def _escape_match(match: re.Match[str]) -> str:
    return f"\\x{ord(match[0]):02x}" if match[0].isascii() else ascii(match[0])[1:-1]


def _format_clue_line(clue: Clue) -> str:
    zone = ":".join(_UNSAFE_PATTERN.sub(_escape_match, name) for name in clue.zone.split(":", 1))
    text = f"{zone:<15} {_UNSAFE_PATTERN.sub(_escape_match, clue.token)}"
    display_text = text if len(text) <= _MAX_CLUE_LENGTH else f"{text[: _MAX_CLUE_LENGTH - 3]}..."
    return f" {clue.log_odds:+7.2f}  {display_text}"


def format_clue_report(result: Result, clues: Sequence[Clue]) -> bytes:
    """Return the ASCII body of a REPORT: the verdict, and the first `clues` (strongest first).

    Mail servers copy it into headers and SMTP replies, and the sender controls the tokens. So all
    but a few safe characters are escaped, and no line starts with the sender's text.
    """
    score_text = f"log-odds {result.log_odds:.2f}, probability {result.probability:.4f}"
    lines = [f"fastnb: {result.verdict}, {score_text}"]
    lines += [_format_clue_line(clue) for clue in clues[:_MAX_REPORT_CLUES] if clue.log_odds]
    return "".join(f"{line}\r\n" for line in lines).encode("ascii")


def handle_request(request: Request, models: ModelRegistry) -> Response:
    """Execute `request` and return its response. Thread-safe."""
    if request.verb == "SKIP":  # the client cancelled the request, and expects no reply
        return Response("skipped", b"")
    if request.verb == "PING":
        models.site_classifier.classify(b"")  # a health check must fail if scoring would
        return Response("pong", b"SPAMD/1.5 0 PONG\r\n")
    if request.verb == "TELL":
        return _handle_tell(request, models)
    return _handle_scoring(request, models)


def _format_success_head(*headers: str) -> bytes:
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *headers, "", ""]).encode()


def _handle_scoring(request: Request, models: ModelRegistry) -> Response:
    def classify_mail(classifier: Classifier) -> _Classification:
        result = classifier.classify(request.mail)
        score = _compute_spamd_score(result, models.site_classifier.settings.threshold)
        if not _needs_report(request, result):
            return _Classification(result, score, [])
        # Each clue is a Python object, and a large mail can have a million.
        return _Classification(result, score, classifier.explain(request.mail[:SMALL_MAIL_BYTES]))

    classification = (
        _GTUBE_CLASSIFICATION
        if has_gtube(request.mail)
        else models.run_with_classifier(request.user, classify_mail)
    )
    verdict, score = classification.result.verdict, classification.score
    headers = [f"Spam: {classification.is_spam} ; {score:.1f} / {_REQUIRED_SCORE}"]
    body = _build_body(request, classification)
    # Exim, which uses protocol 1.2, defers the mail if Content-length is the first header.
    if request.verb != "CHECK" and request.version != "1.2":
        headers.insert(0, f"Content-length: {len(body)}")
    metrics.verdict_counter.increment(verdict)
    return Response(f"{verdict} score={score:.1f}", _format_success_head(*headers), body)


def _needs_report(request: Request, result: Result) -> bool:
    return request.verb == "REPORT" or (request.verb, result.verdict) == ("REPORT_IFSPAM", "spam")


def _compute_spamd_score(result: Result, threshold: float) -> float:
    """Return the spamd score, clamped to agree with the verdict: Exim tests score >= threshold."""
    score = result.log_odds - threshold + _REQUIRED_SCORE
    low, high = (
        (_REQUIRED_SCORE, _MAX_SCORE)
        if result.verdict == "spam"
        else (-_MAX_SCORE, _REQUIRED_SCORE - 0.1)
    )
    return round(min(max(score, low), high), 1) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _build_body(request: Request, classification: _Classification) -> bytes:
    if request.verb == "SYMBOLS":
        return classification.symbols.encode()
    if _needs_report(request, classification.result):
        return format_clue_report(classification.result, classification.clues)
    if request.verb in ("PROCESS", "HEADERS"):
        return _add_verdict_headers(request, classification)
    return b""


def _add_verdict_headers(request: Request, classification: _Classification) -> bytes:
    is_spam, score = classification.is_spam, classification.score
    status = f"{'Yes' if is_spam else 'No'}, score={score:.1f} required={_REQUIRED_SCORE}"
    # rspamd requires these attributes.
    status += f" tests={classification.symbols} autolearn=disabled version={__version__}"
    rewriter, output = MailRewriter(io.BytesIO(request.mail)), io.BytesIO()
    output.write(rewriter.prefix)
    output.write(rewriter.format_verdict_fields("X-Spam-Status", status, is_spam=is_spam))
    # Stream the blocks: a list of header lines can use many times the header's size in memory.
    iter_blocks = (
        rewriter.iter_header_and_body if request.verb == "PROCESS" else rewriter.iter_header
    )
    output.writelines(iter_blocks())
    return output.getvalue()


def _handle_tell(request: Request, models: ModelRegistry) -> Response:
    if not models.allow_learn:
        raise RequestError("learning_off", "learning is off: start the server with --allow-learn")
    is_set, is_remove = ("local" in request.headers.get(name, "") for name in ("set", "remove"))
    label = request.headers.get("message-class", "")
    if is_set and (is_remove or label not in ("ham", "spam")):
        raise RequestError("bad_request", "Set needs Message-class ham or spam, and no Remove")
    if is_set and models.apply_correction(request.user, request.mail, label):
        metrics.correction_counter.increment(label)
        return Response(f"learned {label}", _format_success_head("DidSet: local"))
    if is_remove and models.apply_correction(request.user, request.mail, None):
        metrics.correction_counter.increment("forgotten")
        return Response("forgotten", _format_success_head("DidRemove: local"))
    metrics.correction_counter.increment("unchanged")
    return Response("unchanged", _format_success_head())
