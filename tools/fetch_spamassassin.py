"""Fetch the Apache SpamAssassin public corpus, and pack it as corpora/spamassassin.tar.xz.

python tools/fetch_spamassassin.py [BASE_URL]

The SpamAssassin project collected and labelled this mail. It is real spam: open none of its links.
"""

import io
import sys
import tarfile
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from fastnb.inputs.headers import parse_arrival_time
from tools import corpora

BASE_URL = "https://spamassassin.apache.org/old/publiccorpus/"
ARCHIVE_LABELS = {
    "20030228_easy_ham.tar.bz2": "ham",
    "20030228_easy_ham_2.tar.bz2": "ham",
    "20030228_hard_ham.tar.bz2": "ham",
    "20030228_spam.tar.bz2": "spam",
    "20050311_spam_2.tar.bz2": "spam",
}


def fetch_corpus(base_url: str) -> list[tuple[bytes, str]]:
    examples = []
    for archive_name, label in ARCHIVE_LABELS.items():
        print(f"Fetching {archive_name}", flush=True)
        with urllib.request.urlopen(
            f"{base_url.rstrip('/')}/{archive_name}", timeout=60
        ) as response:
            data = response.read()
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for member in tar:
                if (file := tar.extractfile(member)) and not member.name.endswith("cmds"):
                    examples.append((file.read(), label))
    return sorted(examples, key=lambda pair: parse_arrival_time(pair[0]) or 0)


def pack_corpus(examples: list[tuple[bytes, str]], path: Path) -> None:
    files = {f"data/{index:05}": mail for index, (mail, _) in enumerate(examples)}
    index_text = "".join(
        f"{label} {name}\n" for name, (_, label) in zip(files, examples, strict=True)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:xz") as tar:
        for name, data in (files | {"index": index_text.encode()}).items():
            member = tarfile.TarInfo(f"spamassassin/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    pack_corpus(
        fetch_corpus(sys.argv[1] if len(sys.argv) > 1 else BASE_URL),
        corpora.get_archive_path("spamassassin"),
    )
    print(f"Wrote {corpora.get_archive_path('spamassassin')}")
