"""The project builds, and passes its unit tests, on what the next distributions will have."""

import subprocess

import pytest

from harness import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.micromamba, pytest.mark.timeout(2 * 3600)]


def test_the_unit_tests_pass_with_the_newest_compiler_and_libraries():
    script = REPOSITORY / "scripts/test-newest"
    done = subprocess.run([script], capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr[-5000:]
    assert "100% tests passed" in done.stdout
