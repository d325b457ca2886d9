"""Headless Chromium, driven by Playwright, and pages that are watched for what none may do."""

import contextlib
import importlib
import shutil
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from harness.downloads import pypi_packages
from harness.installation import Bulkhead, Word
from harness.waiting import PATIENCE

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    # Whatever a page asks for, nothing leaves the machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
]


def _playwright() -> Any:
    folder = str(pypi_packages("playwright==1.66.1"))
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module("playwright.sync_api")


def expect(subject: Any) -> Any:
    """Playwright's assertions, which wait until they hold."""
    assertions = _playwright().expect
    assertions.set_options(timeout=PATIENCE * 1000)
    return assertions(subject)


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    """While it lasts, this thread has a running event loop, so keep it to a module."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH"
    with _playwright().sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@contextlib.contextmanager
def visit(browser: Any, link: str, *others: str, **options: Any) -> Iterator[Any]:
    """A page at `link`, in a profile of its own that has Playwright's `options`.

    It must throw nothing, keep to its content security policy, and ask for nothing but from the
    hosts of `link` and `others`.
    """
    context = browser.new_context(**{"viewport": {"width": 1360, "height": 860}, **options})
    context.set_default_timeout(PATIENCE * 1000)
    requested: list[str] = []
    faults: list[str] = []

    def note_violation(message: Any) -> None:
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    context.on("request", lambda request: requested.append(request.url))
    page = context.new_page()
    page.on("websocket", lambda socket: requested.append(socket.url))
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("console", note_violation)
    try:
        page.goto(link)
        yield page
    finally:
        context.close()
        assert not faults
    hosts = {urlsplit(url.removeprefix("blob:")).netloc for url in requested}
    assert hosts
    assert hosts <= {urlsplit(url).netloc for url in (link, *others)}


def dashboard_link(bulkhead: Bulkhead, *options: Word) -> str:
    """Starts `bulkhead web`, and gives the link that it prints."""
    web = bulkhead.start("web", "--listen", "127.0.0.1:0", *options)
    web.expect("token=")
    return web.out.strip()
