"""The peers that are programs: bogofilter and CRM114, from Debian."""

import re
import shutil
import subprocess
from pathlib import Path

from bench.timing import make_process_job
from tests.support import find_program


class Bogofilter:
    title = "bogofilter"

    def __init__(self, directory: Path) -> None:
        self.directory, self.command = (
            directory,
            [find_program("bogofilter-bdb"), "-C", "-d", str(directory)],
        )
        directory.mkdir()

    def train(self, ham: Path, spam: Path) -> None:
        shutil.rmtree(self.directory)
        self.directory.mkdir()
        make_process_job(*self.command, "-M", "-n", stdin=ham)()
        make_process_job(*self.command, "-M", "-s", stdin=spam)()

    def score(self, mail: bytes) -> float:
        output = subprocess.run([*self.command, "-TT"], input=mail, capture_output=True).stdout
        # 0.52 is bogofilter's default score.
        return float(output) if any(self.directory.iterdir()) and output else 0.52

    def learn(self, mail: bytes, label: str, score: float) -> None:
        subprocess.run([*self.command, "-s" if label == "spam" else "-n"], input=mail, check=True)


class Crm114:
    """OSB, trained on errors and on scores within `margin`, as its authors advise."""

    title = "CRM114 OSB"
    options, margin = "osb unique microgroom", 10

    def __init__(self, directory: Path) -> None:
        self._directory, self._program = directory, find_program("crm")
        directory.mkdir()
        for label in ("ham", "spam"):
            self.learn(b"start of the file", label, 0)

    def _run_script(self, script: str, mail: bytes) -> bytes:
        command = [self._program, f"-{{ {script} }}"]
        return subprocess.run(
            command, input=mail, capture_output=True, cwd=self._directory, check=True
        ).stdout

    def score(self, mail: bytes) -> float:
        classify_statement = f"classify <{self.options}> (spam.css | ham.css) (:s:) /[[:graph:]]+/"
        report = self._run_script(
            f"isolate (:s:); {{ {classify_statement} }}; output /:*:s:/", mail
        )
        return float(re.findall(rb"\(spam\.css\):.*pR: *(\S+)", report)[0])

    def learn(self, mail: bytes, label: str, score: float) -> None:
        if (score if label == "spam" else -score) < self.margin:
            self._run_script(f"learn <{self.options}> ({label}.css) /[[:graph:]]+/", mail)


class Crm114Osbf(Crm114):
    title = "CRM114 OSBF"
    options, margin = "osbf unique microgroom", 20
