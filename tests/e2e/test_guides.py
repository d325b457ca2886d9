"""The tutorial and the recipes, run as their reader would."""

import pytest

from harness.downloads import DOWNLOAD_PATIENCE, pypi_packages
from harness.drivers import PYTHON_PACKAGES
from harness.pages import blocks_of, run_page


@pytest.mark.ordinary_user
def test_the_tutorial(bulkhead):
    run_page(bulkhead, "docs/tutorial.md")
    assert not any(bulkhead.home.glob("sessions/*"))


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_the_recipes(bulkhead):
    [install] = [block for block in blocks_of("docs/recipes.md") if "not-run" in block.marks]
    packages = pypi_packages(*install.code.removeprefix("pip install").split())
    run_page(bulkhead, "docs/recipes.md", env={"PYTHONPATH": f"{PYTHON_PACKAGES}:{packages}"})
