"""The pages agree with the repository: their links, the tests that they cite, the README's team."""

import re

from harness import REPOSITORY
from harness.pages import blocks_of

PAGES = [
    *REPOSITORY.glob("*.md"),
    REPOSITORY / "CHANGELOG.md",
    *REPOSITORY.glob("docs/*.md"),
    REPOSITORY / "topologies/examples/README.md",
    REPOSITORY / "tests/conformance/README.md",
]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page, (page.parent / path) if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    ]
    assert len(links) > 100
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


def test_every_cited_test_exists():
    known = set()
    for source in REPOSITORY.glob("tests/e2e/*.py"):
        known.update(re.findall(r"def (test_\w+)", source.read_text()))
    for source in REPOSITORY.glob("tests/**/*.cc"):
        cases = re.findall(r"(?:TEST|TEST_[FP]|PROP)\((\w+),\s*(\w+)", source.read_text())
        known.update(".".join(case) for case in cases)
    citation = r"`(test_\w+|[A-Z][a-z]\w+\.[A-Z][a-zA-Z]*[a-z]\w*)`"
    cited = {name for page in PAGES for name in re.findall(citation, prose_of(page))}
    assert len(cited) > 50
    assert not cited - known


def test_the_readme_shows_the_hello_example_whole():
    hello = (REPOSITORY / "topologies/examples/hello/hello.yaml").read_text()
    assert hello in [block.code for block in blocks_of("README.md")]
