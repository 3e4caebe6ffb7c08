"""Copy one mail between pipes and add its verdict. If scoring fails, the mail passes through."""

import contextlib
import io
import os
import threading
from collections.abc import Callable

from fastnb.delivery.gtube import GTUBE_LOG_ODDS, has_gtube
from fastnb.delivery.verdict_headers import MailRewriter
lazy from fastnb import Result

# At least the kernels' `MAX_MESSAGE_BYTES`. The remainder is streamed without being scored.
MAX_SCORED_BYTES = 32 << 20
# Sieve's timeout for the whole command is 10 seconds.
_TIMEOUT_SECONDS = 7.0


class NoVerdictError(Exception):
    """Scoring failed. `args` is a fixed reason code for the header, and a message for stderr."""


def _compute_status(classify: Callable[[bytes], Result], mail: bytes) -> str:
    """Return the X-SPAM-Status value. An error or a timeout gives UNSURE with a reason code."""
    if has_gtube(mail):
        return _format_status("spam", GTUBE_LOG_ODDS, 1.0)
    outcome: list[Result | BaseException] = []

    def run_classifier() -> None:
        try:
            outcome.append(classify(mail))
        except BaseException as error:
            outcome.append(error)

    # Use a thread, so that a stopped writer's lock or a hung disk cannot block delivery.
    thread = threading.Thread(target=run_classifier, daemon=True)
    try:
        thread.start()
        thread.join(_TIMEOUT_SECONDS)
    except RuntimeError:  # the user's thread limit is reached
        run_classifier()
    if not outcome:
        message = f"scoring timed out after {_TIMEOUT_SECONDS:g} seconds"
        outcome.append(NoVerdictError("timeout", message))
    result = outcome[0]
    if isinstance(result, BaseException):
        reason, cause = (
            result.args if isinstance(result, NoVerdictError) else ("error", ascii(result))
        )
        _print_error(f"passed through as unsure: {cause}")
        return f"UNSURE, reason={reason}"
    return _format_status(*result)


def _format_status(verdict: str, log_odds: float, probability: float) -> str:
    return f"{verdict.upper()}, log-odds={log_odds:.2f}, probability={probability:.4f}"


def _print_error(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"fastnb: {text}\n".encode(errors="replace"))


def filter_mail(source_fd: int, target_fd: int, classify: Callable[[bytes], Result]) -> int:
    """Copy a mail from `source_fd` to `target_fd` with its verdict, and return the exit status."""
    try:
        with (
            open(source_fd, "rb", closefd=False) as source,
            open(target_fd, "wb", closefd=False) as target,
        ):
            rewriter, buffer = MailRewriter(source), io.BytesIO()
            buffer.write(rewriter.prefix)
            blocks = rewriter.iter_header_and_body()
            while buffer.tell() < MAX_SCORED_BYTES and (block := next(blocks, None)):
                buffer.write(block)
            scored_bytes = buffer.getvalue()
            status = _compute_status(classify, scored_bytes)
            is_spam = status.startswith("SPAM")
            target.write(rewriter.prefix)
            target.write(rewriter.format_verdict_fields("X-SPAM-Status", status, is_spam=is_spam))
            target.write(memoryview(scored_bytes)[len(rewriter.prefix) :])
            target.writelines(blocks)
    except (Exception, KeyboardInterrupt) as error:
        _print_error(f"could not copy the mail to the output: {error!a}")
        return os.EX_TEMPFAIL
    return os.EX_OK
