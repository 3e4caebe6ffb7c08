"""Helpers that the tests share."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastnb
from tools import corpora
from tools.sample_mail import generate_message

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
MAIL_FORMS = FIXTURES / "mail-forms"
FASTNB = [sys.executable, "-m", "fastnb"]
ENVELOPE = b"From ann@example.com Mon Mar  4 09:15:00 2024\n"
HAM, SPAM = generate_message("ham", 9001), generate_message("spam", 9001)


def skip_or_fail(requirement):
    """Skip the test for lack of `requirement`. `tests.strictness` can make that a failure."""
    pytest.skip(f"needs {requirement}")


def find_program(name):
    search_path = f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/bin"
    return shutil.which(name, path=search_path) or skip_or_fail(f"the program {name}")


def require_corpus(name):
    if not corpora.get_archive_path(name).exists():
        skip_or_fail(f"{corpora.get_archive_path(name)} (set FASTNB_CORPORA)")
    return name


def load_raw_mail(name):
    files = corpora.read_archive_files(require_corpus(name))
    return [data for path, data in sorted(files.items()) if "data/" in path]


def build_mixed_mail(count_per_label, first_index=0):
    labels = ["ham", "spam"] * count_per_label
    return [generate_message(label, first_index + i // 2) for i, label in enumerate(labels)], labels


def build_mail(body, *fields):
    encoded = [text if isinstance(text, bytes) else text.encode() for text in (*fields, "", body)]
    return b"\n".join(encoded)


def build_multipart(boundary, *parts, subtype="mixed"):
    body = "".join(f"--{boundary}\n{part}\n" for part in parts) + f"--{boundary}--\n"
    return f'Content-Type: multipart/{subtype}; boundary="{boundary}"\n\n{body}'


def extract_words(source, zone="body"):
    return [token.text for token in fastnb.tokens(source, pairs=False) if token.zone == zone]


def start_command(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*FASTNB, *map(str, arguments)], **pipes | options)


def run_command(*arguments, input=b"", status=0, **options):
    process = subprocess.run(
        [*FASTNB, *map(str, arguments)], input=input, capture_output=True, **options
    )
    assert process.returncode == status, process.stderr
    return process


def assert_fails(*arguments, status=1, **options):
    """Assert that the command exits with `status`, and return its single line of stderr."""
    (line,) = run_command(*arguments, status=status, **options).stderr.decode().splitlines()
    return line


def read_code_blocks(page):
    """Return the info string and the text of each fenced code block in `page`."""
    return re.findall(r"^```(.+)\n((?:.*\n)*?)```$", (ROOT / page).read_text(), re.MULTILINE)
