"""Runs the code blocks of a page of the docs, in order, as its reader would.

The words after a block's language, which Markdown does not show, say what to do with it:

    ```yaml file=team.yaml   is written to that file of the work folder
    ```sh                    is run there, as is any language in `runners`, and must succeed
    ```text output           is what the block that ran last must have printed
    ```sh not-run            is left alone, for a step that a test does in another way

Any other block is only shown.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.installation import REPOSITORY, Bulkhead
from harness.waiting import PATIENCE

# A block is saved as a file with that ending, whose path is added to the command.
Runner = tuple[str, Sequence[str | Path]]

RUNNERS: Mapping[str, Runner] = {
    "sh": (".sh", ["bash", "-eo", "pipefail"]),
    "python": (".py", ["/usr/bin/python3", "-B"]),
}

_BLOCK = re.compile(r"^(`{3,})(.*)\n((?:.*\n)*?)\1$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    marks: Mapping[str, str]
    code: str


def blocks_of(page: str | Path) -> list[Block]:
    """`page` is relative to the repository."""
    text = (REPOSITORY / page).read_text()
    blocks = []
    for found in _BLOCK.finditer(text):
        language, *words = found[2].split() or [""]
        marks = {name: value for name, _, value in (word.partition("=") for word in words)}
        line = text.count("\n", 0, found.start()) + 1
        assert set(marks) <= {"file", "output", "not-run"}, f"{page}:{line} has an unknown mark"
        blocks.append(Block(line, language, marks, found[3]))
    return blocks


def run_page(
    bulkhead: Bulkhead,
    page: str | Path,
    env: dict[str, str] | None = None,
    runners: Mapping[str, Runner] | None = None,
    timeout: float = PATIENCE,
    after_block: Callable[[], None] = lambda: None,
) -> None:
    """`env` and `runners` add to the usual ones. `timeout` is for each block."""
    runners = {**RUNNERS, **(runners or {})}
    printed = None
    for block in blocks_of(page):
        print(f"{page}:{block.line}")
        if name := block.marks.get("file"):
            bulkhead.write(name, block.code, 0o755 if block.code.startswith("#!") else 0o644)
        elif "output" in block.marks:
            assert printed == block.code, f"{page}:{block.line}: it printed\n{printed}"
        elif block.language in runners and "not-run" not in block.marks:
            ending, command = runners[block.language]
            script = bulkhead.write(f"block_{block.line}{ending}", block.code)
            printed = bulkhead.spawn(*command, script, env=env).wait(timeout=timeout).out
            script.unlink()
            after_block()
    assert printed is not None, f"{page} has no block to run"
