"""Generate synthetic ham and spam, for the demo, the tests and the benchmarks.

python tools/sample_mail.py DIR writes ham.mbox, spam.mbox, inbox.mbox and message.eml there.
"""

import random
import sys
from collections.abc import Iterator
from email.utils import formatdate
from pathlib import Path

SENDERS = {
    "ham": [
        "garden-club@example.org",
        "library@example.org",
        "builds@example.com",
        "choir@example.org",
    ],
    "spam": [
        "prizes@example.net",
        "pharmacy@example.net",
        "loans@example.net",
        "alerts@example.net",
    ],
}
SUBJECTS = {
    "ham": [
        "Minutes of the last meeting",
        "Agenda for the review",
        "Lunch after the rehearsal?",
        "Your library books are due",
        "Notes on the draft report",
        "Rota for the allotment",
    ],
    "spam": [
        "You have WON a cash prize!",
        "Cheap pills, no prescription",
        "Your loan is pre-approved",
        "Urgent: verify your account",
        "Earn $5000 a week from home",
        "Last chance: 90% off watches",
    ],
}
WORDS = {
    "ham": """meeting agenda minutes draft review rehearsal lunch library garden report thanks
        attached schedule patch compost tomorrow question notes budget kitchen weekend photos""",
    "spam": """winner prize cash claim pills cheap loan approved urgent verify password bitcoin
        guaranteed discount offer click unsubscribe million casino bonus limited exclusive""",
    "both": "the a of to and your we you for in is this that with please now today our here will",
}
FIRST_ARRIVAL_TIME = 1_700_000_000


def generate_message(label: str, index: int) -> bytes:
    """Return a message that is deterministic in, and unique to, `label` and `index`."""
    rng = random.Random(f"{label} {index}")
    opposite_label = "ham" if label == "spam" else "spam"
    word_classes = rng.choices([label, "both", opposite_label], [8, 11, 1], k=rng.randint(30, 70))
    words = [rng.choice(WORDS[word_class].split()) for word_class in word_classes]
    lines = [" ".join(words[start : start + 10]) for start in range(0, len(words), 10)]
    header = [
        f"From: {rng.choice(SENDERS[label])}",
        "To: reader@example.com",
        f"Subject: {rng.choice(SUBJECTS[label])}",
        f"Date: {formatdate(FIRST_ARRIVAL_TIME + 3600 * index + rng.randrange(3600))}",
        f"Message-ID: <{rng.getrandbits(64):016x}@example.com>",
    ]
    return "\n".join([*header, "", *lines, ""]).encode()


def generate_messages(label: str, count: int, start_index: int = 0) -> list[bytes]:
    return [generate_message(label, index) for index in range(start_index, start_index + count)]


def iter_random_texts(text_count: int, word_count: int, seed: int = 0) -> Iterator[str]:
    """Yield `text_count` texts of random nine-letter words, which no two texts share."""
    rng, letters = random.Random(seed), bytes(ord("a") + byte % 26 for byte in range(256))
    for _ in range(text_count):
        text = bytearray(rng.randbytes(10 * word_count).translate(letters))
        text[9::10] = b" " * word_count
        yield text.decode()


def write_mbox(path: Path, mails: list[bytes]) -> Path:
    envelope = b"From sender@example.com Tue Nov 14 22:13:20 2023\n"
    path.write_bytes(b"".join(envelope + mail + b"\n" for mail in mails))
    return path


def write_samples(directory: Path) -> None:
    for label in ("ham", "spam"):
        write_mbox(directory / f"{label}.mbox", generate_messages(label, 150))
    inbox = [
        generate_message("spam" if index % 3 == 1 else "ham", 1000 + index) for index in range(9)
    ]
    write_mbox(directory / "inbox.mbox", inbox)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    for name in ("ham.mbox", "spam.mbox", "inbox.mbox", "message.eml"):
        if (output_directory / name).exists():
            sys.exit(f"{output_directory / name} exists, and mail is never overwritten")
    write_samples(output_directory)
    (output_directory / "message.eml").write_bytes(generate_message("spam", 9001))
