"""Python and shell examples print their documented output, in current and released docs.

The delivery recipes are tested in `tests/delivery/`.
"""

import re
import subprocess
import sys

import pytest

from tests.doc_examples import extract_examples, find_output_mismatches
from tests.support import FIXTURES, HAM, ROOT, SPAM, read_code_blocks
from tools.sample_mail import generate_messages, write_mbox, write_samples

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
RELEASE_PAGES = sorted(str(path.relative_to(ROOT)) for path in FIXTURES.glob("release-*/*.md"))
EXAMPLES = {page: extract_examples(read_code_blocks(page)) for page in PAGES + RELEASE_PAGES}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.long) if page.endswith("/evaluation.md") else page
        for page in EXAMPLES
        if EXAMPLES[page]
    ],
)
def test_page_examples_print_documented_output(page, tmp_path):
    write_samples(tmp_path)
    write_mbox(tmp_path / "work.mbox", generate_messages("ham", 20, start_index=500))
    (tmp_path / "message.eml").write_bytes(SPAM)
    (tmp_path / "newsletter.eml").write_bytes(HAM)
    assert [
        pair for example in EXAMPLES[page] for pair in find_output_mismatches(example, tmp_path)
    ] == []


@pytest.mark.parametrize(
    ("code", "expected_mismatches"),
    [
        ('print("spam")  # spam\nprint(1, "# 2")  # 1 # 2\nprint("unchecked")', []),
        ('print("spam")\nprint("ham")  # spam', [("spam", "ham")]),
        ('print("a")  # b\nprint("b")  # a', [("b", "a"), ("a", "b")]),
        ('print("not spam")  # spam', [("spam", "not spam")]),
        ('print("spam")  # sp...', [("sp...", "spam")]),
        ('print("spam")\nif False:\n    print("spam")  # spam', [("spam", "")]),
        ("for n in 1, 2:\n    print(n)  # 2", [("2", "1\n2")]),
        ("print(\n    1,\n)  # 1\nprint(\n    2,\n)  # 3", [("3", "2")]),
    ],
)
def test_print_comment_must_match_output_of_its_call(code, expected_mismatches, tmp_path):
    (example,) = extract_examples([("python", code)])
    assert find_output_mismatches(example, tmp_path) == expected_mismatches


@pytest.mark.parametrize(
    "block", [("sh", "echo '1 ham  '; echo 2.5 spam"), ("python", "print('1 ham  \\n2.5 spam')")]
)
@pytest.mark.parametrize(
    ("documented_output", "is_match"),
    [
        ("1 ham\n2.5 spam \n", True),
        ("1 ... spam\n", True),
        ("1 ham\n...\n", True),
        ("1 spam\n2.5 ham\n", False),
        ("1 ham\n", False),
        ("2.5 spam\n", False),
        ("1  ham\n...\n", False),
        ("1 h.m\n...\n", False),
        ("... ham\n", False),
        ("", False),
    ],
)
def test_output_block_must_match_whole_stdout(block, documented_output, is_match, tmp_path):
    _, example = extract_examples([("sh", "true"), block, ("output", documented_output)])
    assert find_output_mismatches(example, tmp_path) == (
        [] if is_match else [(documented_output, "1 ham  \n2.5 spam\n")]
    )


def test_failing_example_raises_assertion_error(tmp_path):
    with pytest.raises(AssertionError, match="nowhere"):
        find_output_mismatches(*extract_examples([("sh", "cat nowhere; true")]), tmp_path)


def test_demo_prints_verdicts():
    output = subprocess.check_output([sys.executable, ROOT / "tools/run.py", "demo"], text=True)
    assert re.findall(r"^ +\d  (\w+)", output, re.MULTILINE) == ["ham", "spam", "ham"] * 3


def test_run_script_rejects_older_python_in_one_line():
    script = ROOT / "tools/run.py"
    program = (
        "import runpy, sys; sys.version_info, sys.version = (3, 14, 8), '3.14.8 (main)'; "
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    expected = "fastnb needs Python 3.15 or later, and this is Python 3.14.8\n"
    assert (process.returncode, process.stdout, process.stderr) == (1, "", expected)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", (ROOT / page).read_text())
    assert [
        target for target in targets if not (ROOT / page).parent.joinpath(target).exists()
    ] == []
