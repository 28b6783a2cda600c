#!/usr/bin/python3
"""Runs clang-tidy on many files, several to a run.

    tidy.py LIST JOBS        each line of LIST is a file and its compiler flags

Most of a run goes on the standard headers, so neighbours that declare no name in common are
checked as one translation unit. If that finds anything, even a clash between them, each half is
checked again, so that only what a file does on its own is reported.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

MAX_FILES = 12
# What a line at the left margin declares: a type, or the name before a bracket or a value.
DECLARATION = re.compile(
    r"^(?:(?:class|struct|enum class|enum) (\w+)"
    r"|(?!using |namespace |#|//|\s).*? (\w+)(?:[({\[;]| =))",
    re.MULTILINE,
)


@dataclass
class Batch:
    folder: Path
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def make_batches(lines: list[str]) -> list[Batch]:
    batches: list[Batch] = []
    for line in lines:
        name, *flags = shlex.split(line)
        file = Path(name)
        names = {kind or other for kind, other in DECLARATION.findall(file.read_text())}
        for batch in batches:
            alike = batch.folder == file.parent and batch.flags == flags
            if alike and len(batch.files) < MAX_FILES and not batch.names & names:
                break
        else:
            batches.append(batch := Batch(file.parent, flags))
        batch.files.append(file)
        batch.names |= names
    return sorted(batches, key=lambda batch: -len(batch.files))


def check(files: list[Path], flags: list[str]) -> str:
    """Gives the complaints, if there are any."""
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as unit:
        unit.writelines(f'#include "{file}"\n' for file in files)
        unit.flush()
        source = unit.name if len(files) > 1 else files[0]
        command = ["clang-tidy-19", "--quiet", "--config-file=.clang-tidy", source, "--", *flags]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    print("TIDY" if run.returncode == 0 else "TIDY, with complaints:", *files, flush=True)
    if run.returncode == 0:
        return ""
    if len(files) == 1:
        return f"{run.stdout}{run.stderr}clang-tidy failed on {source}\n"
    middle = len(files) // 2
    return check(files[:middle], flags) + check(files[middle:], flags)


def main() -> int:
    lines = [line for line in Path(sys.argv[1]).read_text().splitlines() if line.strip()]
    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        results = pool.map(lambda batch: check(batch.files, batch.flags), make_batches(lines))
        complaints = "".join(results)
    sys.stderr.write(complaints)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
