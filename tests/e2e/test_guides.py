"""The guides, run as their reader would."""

import pytest

from harness.downloads import DOWNLOAD_PATIENCE, pypi_packages
from harness.drivers import PYTHON_PACKAGES
from harness.pages import blocks_of, run_page


@pytest.mark.ordinary_user
@pytest.mark.parametrize("guide", ["first-team", "evaluation-batch", "from-compose-and-redis"])
def test_a_guide_works_and_leaves_no_session(bulkhead, guide):
    run_page(bulkhead, f"docs/guides/{guide}.md")
    assert not any(bulkhead.home.glob("sessions/*"))


@pytest.mark.ordinary_user
def test_the_service_guide(bulkhead):
    """test_guest.py runs its systemd commands."""
    run_page(bulkhead, "docs/guides/service.md")


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_patterns(bulkhead):
    page = "docs/guides/patterns.md"
    [install] = [block for block in blocks_of(page) if "not-run" in block.marks]
    packages = pypi_packages(*install.code.removeprefix("pip install").split())
    run_page(bulkhead, page, env={"PYTHONPATH": f"{PYTHON_PACKAGES}:{packages}"})
