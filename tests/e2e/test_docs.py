"""The pages agree with the repository: their links, and the paths and tests that they name."""

import re

from harness import REPOSITORY
from harness.pages import blocks_of

MANUAL = REPOSITORY / "docs"
PAGES = [
    *REPOSITORY.glob("*.md"),
    *MANUAL.rglob("*.md"),
    REPOSITORY / "topologies/examples/README.md",
    REPOSITORY / "tests/conformance/README.md",
]
SOURCE_FOLDERS = [
    *["agentlink", "base", "bench", "broker", "cmake", "frontends", "packaging", "protocol"],
    *["providers", "scripts", "storage", "tests", "topologies"],
]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def test_every_link_leads_somewhere():
    links = [(page, target, anchor) for page in PAGES for target, anchor in links_of(page)]
    assert len(links) > 100
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


def test_the_index_lists_every_page_and_is_the_only_one_outside_a_section():
    index = MANUAL / "README.md"
    assert list(MANUAL.glob("*.md")) == [index]
    listed = {target for target, _ in links_of(index)}
    assert {page.resolve() for page in MANUAL.glob("*/*.md")} == listed


def test_every_cited_test_exists():
    known = set()
    for source in REPOSITORY.glob("tests/e2e/*.py"):
        known.update([source.name, *re.findall(r"def (test_\w+)", source.read_text())])
    for source in REPOSITORY.glob("tests/**/*.cc"):
        cases = re.findall(r"(?:TEST|TEST_[FP]|PROP)\((\w+),\s*(\w+)", source.read_text())
        known.update(".".join(case) for case in cases)
    citation = r"`(test_\w+(?:\.py)?|[A-Z][a-z]\w+\.[A-Z][a-zA-Z]*[a-z]\w*)`"
    pages = [page for page in PAGES if page.parent.name != "guides"]  # Their tests are examples.
    cited = {name for page in pages for name in re.findall(citation, prose_of(page))}
    assert len(cited) > 50
    assert sorted(cited - known) == []


def test_every_cited_path_exists():
    path = rf"(?<![\w/.-])(?:{'|'.join(SOURCE_FOLDERS)})/[\w/.-]*(?<!\.)"
    cited = {
        (page.name, found)
        for page in PAGES
        if page.name != "CHANGELOG.md"  # It speaks of earlier versions.
        for found in re.findall(path, page.read_text())
    }
    assert len(cited) > 50
    assert not {(page, found) for page, found in cited if not (REPOSITORY / found).exists()}


def test_every_page_that_the_source_cites_exists():
    cited = {
        (source.name, found.decode())
        for folder in SOURCE_FOLDERS
        for source in (REPOSITORY / folder).rglob("*")
        if source.is_file() and "node_modules" not in source.parts and source.suffix != ".pyc"
        for found in re.findall(rb"docs/[\w/-]+\.md", source.read_bytes())
    }
    assert len(cited) > 10
    assert not {(source, page) for source, page in cited if not (REPOSITORY / page).exists()}


def test_the_readme_shows_the_hello_example_whole():
    hello = (REPOSITORY / "topologies/examples/hello/hello.yaml").read_text()
    assert hello in [block.code for block in blocks_of("README.md")]
