"""The installed C++ libraries, from a separate CMake project."""

import pytest

from harness.installation import REPOSITORY
from harness.pages import run_page


@pytest.mark.timeout(600)
def test_the_page_builds_against_an_install_and_runs(bulkhead):
    first, prefix = bulkhead.root / "first", bulkhead.root / "prefix"
    install = ["cmake", "--install", REPOSITORY / "build", "--component", "libraries"]
    bulkhead.spawn(*install, "--prefix", first).wait()
    first.rename(prefix)

    assert [path.name for path in (prefix / "include").iterdir()] == ["bulkhead"]
    for path in [*prefix.rglob("*.h"), *prefix.rglob("*.cmake")]:
        text = path.read_text()
        assert str(REPOSITORY) not in text, path
        for line in text.splitlines():
            if line.startswith("#include "):
                name = line.split()[1].strip('"<>')
                assert name.isidentifier() or (prefix / "include" / name).exists(), (path, line)

    env = {"CMAKE_PREFIX_PATH": str(prefix), "CXXFLAGS": "-O0 -Wall -Werror"}
    run_page(bulkhead, "docs/reference/cpp.md", env=env, timeout=500)
    assert (bulkhead.work / "results/note.txt").read_text() == "remember me"
    assert not any(bulkhead.home.glob("sessions/*"))
