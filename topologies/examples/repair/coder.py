"""Makes the test that the message names pass, and answers with the repository.

Where a model would go, it searches: it swaps one operator at a time, and commits the first swap
that mends that test and breaks no other.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

FAMILIES = (("+", "-"), ("*", "/", "//", "%"), ("<", "<=", ">", ">=", "==", "!="), ("and", "or"))


def failing_tests() -> set[str] | None:
    """None if the tests hang."""
    try:
        command = [sys.executable, "-m", "unittest"]
        report = subprocess.run(command, capture_output=True, text=True, timeout=20).stderr
    except subprocess.TimeoutExpired:
        return None
    return set(re.findall(r"^(?:FAIL|ERROR): (\S+)", report, re.MULTILINE))


def swaps(source: str) -> Iterator[tuple[str, str]]:
    """Each change, in words, with the source that it gives."""
    for word in re.finditer(r"(?<= )\S+(?= )", source):
        line = source.count("\n", 0, word.start()) + 1
        family = next((family for family in FAMILIES if word[0] in family), ())
        for other in family:
            if other != word[0]:
                changed = source[: word.start()] + other + source[word.end() :]
                yield f"{word[0]} to {other} on line {line}", changed


def mend(test: str) -> str:
    others = (failing_tests() or set()) - {test}
    for path in sorted(Path().rglob("*.py")):
        if path.name.startswith("test"):
            continue
        source = path.read_text()
        for change, changed in swaps(source):
            path.write_text(changed)
            if (failing := failing_tests()) is not None and failing <= others:
                return f"Change {change} of {path}, for {test}"
        path.write_text(source)
    sys.exit(f"no single swap mends {test}")


if __name__ == "__main__":
    subject = mend(sys.stdin.read().strip())
    subprocess.run(["git", "commit", "--quiet", "--all", "--message", subject], check=True)
    answer = Path(os.environ["AGENTLINK_OUT"], "repository")
    subprocess.run(["git", "clone", "--quiet", ".", answer], check=True)
    print(subject)
