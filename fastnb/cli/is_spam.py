"""`fastnb is-spam`: classify one mail, and return its verdict as the exit status."""

import io

from fastnb import Classifier
from fastnb.cli.defaults import warn_if_undertrained
from fastnb.cli.options import CommandParser, get_setting_overrides
from fastnb.delivery.gtube import has_gtube
from fastnb.delivery.pipe import MAX_SCORED_BYTES
from fastnb.errors import MailboxError

# Only spam is true in a shell condition. 1 and 2 are `EXIT_FAILURE` and `EXIT_USAGE`.
_EXIT_STATUSES = {"spam": 0, "ham": 3, "unsure": 4}


def _read_mail(path: str) -> bytes:
    """Read up to `MAX_SCORED_BYTES`, as `filter` does. Drain a pipe, or its writer would fail."""
    is_stdin = path == "-"
    with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as stream:
        mail = stream.read(MAX_SCORED_BYTES)
        while is_stdin and stream.read(io.DEFAULT_BUFFER_SIZE):
            pass
    if not mail:  # probably the previous command of a pipeline failed
        raise MailboxError(f"there is no mail in {'standard input' if is_stdin else path}")
    return mail


def run_is_spam(arguments: list[str]) -> int:
    """Return 0 for spam, 3 for ham and 4 for unsure, and print nothing."""
    parser = CommandParser("is-spam", "message.eml && mv message.eml junk/")
    parser.description = (
        "Return one mail's verdict as an exit status: 0 for spam, 3 for ham and 4 for\n"
        "unsure. A failure returns 1, and a usage error 2."
    )
    parser.add_argument(
        "message", metavar="MESSAGE", nargs="?", default="-", help="a file (standard input)"
    )
    parser.add_base_option()
    parser.add_setting_options(["threshold"])
    options = parser.parse_args(arguments)
    settings, mail = get_setting_overrides(options), _read_mail(options.message)
    if has_gtube(mail):
        return _EXIT_STATUSES["spam"]
    with Classifier.open(options.model, base=options.base, readonly=True, **settings) as classifier:
        verdict = classifier.classify(mail).verdict
        if verdict == "unsure":
            warn_if_undertrained(classifier.info())
    return _EXIT_STATUSES[verdict]
