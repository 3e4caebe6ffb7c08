"""Synthetic mail that costs about as much to parse as real mail. Do not use it for accuracy.

Its sizes, headers, HTML fraction and distinct token count are modelled on the SpamAssassin corpus.
The demo's mail is unsuitable: it is tiny, and its hundred words fit in the L1 cache.
"""

import base64
import itertools
import random
from email.utils import formatdate

from tools.corpora import Corpus
from tools.sample_mail import FIRST_ARRIVAL_TIME

WORD_COUNT, PHRASE_COUNT, HOST_COUNT, ADDRESS_COUNT = 150_000, 150_000, 4000, 4000
LETTERS = "eeeeeetttttaaaaooooiiiinnnnsssrrrhhhlldduccmmfpgwybvkx"
PHRASES_PER_LINE = 4
SPAM_FRACTION, ATTACHMENT_FRACTION, HTML_FRACTION = 0.31, 0.02, {"ham": 0.05, "spam": 0.5}


class ZipfSampler:
    """Samples by Zipf's law: the nth item is 1/n as likely as the first."""

    def __init__(self, items: list[str], rng: random.Random) -> None:
        self._items, self._rng = items, rng
        self._cumulative_weights = list(
            itertools.accumulate(1 / rank for rank in range(1, len(items) + 1))
        )

    def sample(self, count: int) -> list[str]:
        return self._rng.choices(self._items, cum_weights=self._cumulative_weights, k=count)

    def sample_one(self) -> str:
        return self.sample(1)[0]


class MailGenerator:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        words = ZipfSampler([self._generate_word(rank) for rank in range(WORD_COUNT)], rng)
        # Text is made of phrases, since real word pairs recur far more than random ones.
        phrases = [" ".join(words.sample(rng.randint(2, 4))) for _ in range(PHRASE_COUNT)]
        # Spam uses similar phrase frequencies. Easily separable classes would give a tiny model.
        spam_ranks = sorted(range(PHRASE_COUNT), key=lambda rank: rank * rng.lognormvariate(0, 0.5))
        self._phrases = {
            "ham": ZipfSampler(phrases, rng),
            "spam": ZipfSampler([phrases[rank] for rank in spam_ranks], rng),
        }
        self._hosts = ZipfSampler(
            [f"{name}.{name[::-1]}.example" for name in words.sample(HOST_COUNT)], rng
        )
        addresses = [f"{name}@{self._hosts.sample_one()}" for name in words.sample(ADDRESS_COUNT)]
        self._addresses = ZipfSampler(addresses, rng)

    def _generate_word(self, rank: int) -> str:
        """Return a random word whose length grows with `rank`, so that common words are short."""
        length = 1 + len(str(rank)) + self._rng.randrange(4)
        return "".join(self._rng.choices(LETTERS, k=length))

    def _generate_header(self, label: str, index: int) -> str:
        rng, date = self._rng, formatdate(FIRST_ARRIVAL_TIME + 600 * index)
        sender, recipient = self._addresses.sample(2)
        received_fields = (
            f"Received: from {source} ({source} [192.0.2.{rng.randrange(256)}])\n"
            f"\tby {target} (Postfix) with ESMTP id {rng.getrandbits(44):X}\n"
            f"\tfor <{recipient}>; {date}\n"
            for source, target in itertools.pairwise(self._hosts.sample(rng.randint(5, 9)))
        )
        return (
            f"Return-Path: <{sender}>\n{''.join(received_fields)}From: {sender}\nTo: {recipient}\n"
            f"Subject: {' '.join(self._phrases[label].sample(2))}\nDate: {date}\n"
            f"Message-ID: <{rng.getrandbits(64):x}.{sender}>\nMIME-Version: 1.0\n"
        )

    def _generate_text_part(self, label: str) -> str:
        """Return a MIME part with a log-normal line count: most are short, a few very long."""
        rng, phrases = self._rng, self._phrases[label]
        line_count = 1 + int(rng.lognormvariate(2.9, 1))
        lines = [
            " ".join(phrases.sample(PHRASES_PER_LINE)).capitalize() + "." for _ in range(line_count)
        ]
        link = f"http://{self._hosts.sample_one()}/{phrases.sample_one().replace(' ', '/')}"
        if rng.random() >= HTML_FRACTION[label]:
            return "\n".join(["Content-Type: text/plain; charset=utf-8", "", *lines, link, ""])
        rows = (
            f'<tr><td width="600" align="left"><font face="Arial" size="2" color="#333333">\n'
            f'{line}&nbsp;<a href="{link}"><b>{phrases.sample_one()}</b></a></font><br></td></tr>\n'
            for line in lines
        )
        html = f"<html><body><table>\n{''.join(rows)}</table></body></html>\n"
        return f"Content-Type: text/html; charset=utf-8\n\n{html}"

    def generate_mail(self, label: str, index: int) -> bytes:
        content = self._generate_text_part(label)
        if self._rng.random() < ATTACHMENT_FRACTION:
            image = base64.encodebytes(self._rng.randbytes(15_000)).decode()
            content = (
                f"Content-Type: multipart/mixed; boundary=part\n\n--part\n{content}--part\n"
                f"Content-Type: image/png\nContent-Transfer-Encoding: base64\n\n{image}--part--\n"
            )
        return (self._generate_header(label, index) + content).encode()


def generate_corpus(message_count: int) -> Corpus:
    """Return a deterministic corpus of `message_count` messages."""
    rng = random.Random(0)
    generator = MailGenerator(rng)
    labels = ["spam" if rng.random() < SPAM_FRACTION else "ham" for _ in range(message_count)]
    return Corpus(
        list(map(generator.generate_mail, labels, range(message_count), strict=True)), labels
    )
