"""The example site, in Chromium."""

import re
import shutil

import pytest

from harness import REPOSITORY, eventually
from harness.browser import chromium, expect, visit
from harness.downloads import DOWNLOAD_PATIENCE


def ask(page, text):
    page.get_by_label("Text").fill(text)
    page.get_by_role("button", name="Ask the team").click()


@pytest.mark.timeout(DOWNLOAD_PATIENCE)
def test_each_visitor_gets_a_team_and_leaves_nothing(bulkhead):
    shutil.copytree(REPOSITORY / "topologies/examples/site", bulkhead.work / "site")
    server = bulkhead.spawn("site/server.py", 0)
    server.expect("token=")
    site, dashboard = re.findall(r"http://\S+", server.out)
    control = bulkhead.control()

    def sessions():
        return control.call("ps")["sessions"]

    with (
        chromium() as browser,
        visit(browser, site, dashboard) as ann,
        visit(browser, site, dashboard) as bob,
    ):
        ask(ann, "<b>apples</b> apples apples")
        ask(bob, "pears and pears and pears")
        expect(ann.locator("#answer")).to_have_text("3 words. The commonest: 3 apples 2 b")
        expect(bob.locator("#answer")).to_have_text("5 words. The commonest: 3 pears 2 and")
        for page, own, other in (ann, "<b>apples</b>", "pears"), (bob, "pears", "apples"):
            expect(page.get_by_role("status")).to_have_text("Done.")
            for line in f"editor | asking ranker about: {own}", "ranker | ranking":
                expect(page.locator("#work")).to_contain_text(line)
            assert other not in page.content()
            assert page.locator("b").count() == 0
        assert len(sessions()) == 2

        # A visitor is given a token of its own, which is not the administrator's.
        given = ann.evaluate("fetch('/visit', {method: 'POST'}).then((answer) => answer.json())")
        assert dashboard.partition("token=")[2] not in given["socket"]
        frame = {"id": 1, "op": "send", "to": "counter", "body": "past the editor"}
        answer = ann.evaluate(
            """([url, frame]) => new Promise((resolve) => {
                const socket = new WebSocket(url);
                socket.onopen = () => socket.send(JSON.stringify(frame));
                socket.onmessage = ({data}) => resolve(JSON.parse(data));
                socket.onclose = () => resolve("closed");
            })""",
            [given["socket"], frame],
        )
        assert answer["error"]["code"] == "denied"

    eventually(lambda: not sessions(), "the visitors' sessions to be removed")
    server.process.terminate()
    server.wait()
