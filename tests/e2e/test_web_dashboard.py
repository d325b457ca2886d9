"""The dashboard, in Chromium, on real sessions. `visit` also checks every request of a page."""

import base64
import contextlib
import re
import time
from pathlib import Path

import pytest

from harness import CallError, eventually
from harness.browser import chromium, dashboard_link, expect, visit
from harness.downloads import DOWNLOAD_PATIENCE

pytestmark = pytest.mark.timeout(DOWNLOAD_PATIENCE)

# If it ever becomes markup, it leaves an element, and a mark in the origin's storage.
MARKUP = "<img class=injected src=x onerror=localStorage.ran=1>"
DOCUMENT = "<html><b class=injected>hi</b><script>localStorage.ran = 1</script></html>"
DRAWING = '<svg xmlns="http://www.w3.org/2000/svg" onload="localStorage.ran = 1"/>'
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def watch(browser, bulkhead):
    """Opens a session's page."""
    with contextlib.ExitStack() as pages:
        yield lambda team, **options: pages.enter_context(
            visit(browser, f"{dashboard_link(bulkhead)}#/{team.name}", **options)
        )


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def node(page, name):
    return page.locator(f'[data-node="{name}"]')


def events(page):
    return page.get_by_role("listbox", name="Events").get_by_role("option")


def details(page):
    return page.get_by_role("complementary", name="Details")


def send_notes(team, numbers, reader_of, padding=""):
    operator = team.operator()
    for start in range(0, len(numbers), 1000):
        batch = numbers[start : start + 1000]
        operator.call(
            "step", send=[{"to": reader_of(n), "body": f"note {n}.{padding}"} for n in batch]
        )


def test_a_question_is_followed_through_the_team(bulkhead, watch):
    team = bulkhead.up("""
        agents:
          planner: {run: agentlink serve -- agentlink ask coder 'write the parser'}
          coder: {}
        links: [planner -> coder]
        budget: {messages: 50}
    """)
    page = watch(team)
    assert "token" not in page.url
    expect(node(page, "planner")).to_contain_text("waits for mail")

    operator = page.get_by_role("region", name="Operator")
    operator.get_by_label("Message").fill("build it")
    spec = {"name": "spec.md", "mimeType": "text/plain", "buffer": b"# The grammar"}
    operator.locator("input[type=file]").set_input_files(spec)
    button(operator, "Ask").click()

    expect(details(page)).to_contain_text("planner waits for a reply from coder")
    expect(details(page)).to_contain_text(re.compile(r"session, messages\s*1 of 50"))
    expect(page.locator('[data-link="planner coder"]')).to_have_class(re.compile("awaited"))
    expect(node(page, "coder").get_by_title("1 message queued")).to_be_visible()
    expect(page.get_by_title("planner to coder: 1 message")).to_be_visible()

    events(page).filter(has_text="write the parser").click()
    expect(details(page).locator("pre")).to_have_text("write the parser")
    details(page).get_by_role("region", name="Caused by").get_by_text("build it").click()
    details(page).get_by_role("button", name=re.compile("^spec.md")).click()
    expect(details(page).locator("pre")).to_have_text(["build it", "# The grammar"])

    coder = team.dealer("coder")
    coder.call("reply", message=coder.call("recv")["messages"][0]["id"], body="it parses")
    expect(operator).to_contain_text("it parses")
    expect(details(page).get_by_role("region", name="Led to")).to_contain_text("it parses")

    coder.call("send", to="operator", body="said before")
    question = coder.start("ask", to="operator", body="may I merge?")
    expect(operator).to_contain_text("may I merge?")
    coder.call("send", to="operator", body="said after")
    expect(operator).to_contain_text("said after")
    button(operator, "Answer").click()
    page.keyboard.type("yes, merge")
    page.keyboard.press("Control+Enter")
    assert coder.answer(question)["reply"]["body"] == "yes, merge"
    # Only what came before the request was taken from the operator's mailbox.
    assert team.run("recv").out.strip() == "said after"

    row = tab(page, "Usage").get_by_role("row").filter(has_text="planner")
    expect(row).to_contain_text(re.compile(r"\d [KM]iB"))


def test_a_person_decides_on_approvals_dead_letters_and_budgets(bulkhead, watch):
    team = bulkhead.up("""
        agents: {coder: {}, deployer: {attempts: 1}}
        links: [{from: coder, to: deployer, approve: true}]
        budget: {messages: 2}
    """)
    coder, deployer = team.dealer("coder"), team.dealer("deployer")
    page = watch(team)
    panel = tab(page, "Approvals")
    expect(panel).to_contain_text("Nothing waits for approval")

    coder.call("send", to="deployer", body="to staging")
    refused = coder.start("ask", to="deployer", body="to production")
    expect(page.get_by_role("tab", name="Approvals")).to_have_text("Approvals2")
    production = panel.get_by_role("article").filter(has_text="to production")
    # The second click of a double one, on a card that has just moved under the pointer.
    button(production, "Release").dispatch_event("click", {"detail": 2})
    production.get_by_label("Reason").fill("not on a Friday")
    button(production, "Reject").click()
    with pytest.raises(CallError, match="not on a Friday"):
        coder.answer(refused)
    button(panel.get_by_role("article").filter(has_text="to staging"), "Release").click()
    expect(panel).to_contain_text("Nothing waits for approval")
    expect(page.get_by_role("tab", name="Approvals")).to_have_text("Approvals")

    panel = tab(page, "Dead letters")
    (message,) = deployer.call("recv")["messages"]
    assert message["body"] == "to staging"
    deployer.call("nack", message=message["id"], error="the disk is full")
    expect(panel).to_contain_text("the disk is full")
    button(panel, "Retry").click()
    assert deployer.call("recv")["messages"][0]["id"] == message["id"]
    deployer.call("nack", message=message["id"], error="still full")
    expect(panel).to_contain_text("still full")
    page.once("dialog", lambda dialog: dialog.accept())
    button(panel, "Drop").click()
    expect(panel).to_contain_text("No dead letters")
    assert team.info()["dead_letters"] == 0

    third = coder.start("send", to="operator", body="one too many")
    expect(page.get_by_role("alert")).to_contain_text("reached its budget of messages: 2")
    expect(page.get_by_role("status")).to_have_text("paused")
    button(details(page), "Raise to 4").click()
    coder.answer(third)
    expect(details(page)).to_contain_text("3 of 4")
    expect(page.get_by_role("status")).to_have_text("running")


def test_what_agents_write_stays_text(bulkhead, watch):
    files = {MARKUP: MARKUP, "page.html": DOCUMENT, "drawing.svg": DRAWING}
    for name, content in {**files, "pixel.png": base64.b64decode(PIXEL)}.items():
        bulkhead.write(f"made/{name}", content)
    forger = {"run": ["sh", "-c", 'echo "$0"; exec sleep infinity', MARKUP], "files": ["made"]}
    team = bulkhead.up(
        {
            "agents": {"forger": forger | {"description": MARKUP}},
            "boards": ["plan"],
            "links": ["forger -> plan"],
        }
    )
    attached = ["--attach", f"made/{MARKUP}", "--attach", "made/page.html", "--attach", "made"]
    team.agentlink("forger", "send", "operator", f"{MARKUP}\u202e", *attached)
    team.agentlink("forger", "board", "set", "plan", MARKUP, DOCUMENT)
    page = watch(team)

    def shows(where, text):
        expect(where).to_contain_text(text)
        assert page.locator(".injected, iframe, object, embed").count() == 0

    expect(node(page, "operator")).to_be_visible()  # Nothing moves after that.
    node(page, "forger").click()
    shows(details(page), MARKUP)
    shows(page.get_by_role("region", name="Operator"), MARKUP)
    events(page).filter(has_text="operator").click()
    shows(details(page).locator("pre"), MARKUP + r"\u{202e}")
    shows(details(page).locator(".attachments"), MARKUP)

    with page.expect_download() as saved:
        button(details(page), "Download page.html").click()
    assert Path(saved.value.path()).read_text() == DOCUMENT
    # A browser keeps a download's address, so that must not hold the administrator's token.
    token = page.evaluate("sessionStorage.token")
    assert token not in saved.value.url
    details(page).get_by_role("button", name=re.compile("^page.html")).click()
    shows(details(page), DOCUMENT)
    details(page).get_by_role("button", name=re.compile("^made")).click()
    details(page).get_by_role("button", name=re.compile("^drawing.svg")).click()
    shows(details(page), DRAWING)
    # Even somebody who goes to the artifact's address gets a file, not a page.
    with page.expect_download():
        page.evaluate("(url) => { location.href = url; }", saved.value.url)

    shows(tab(page, "Logs"), MARKUP)
    panel = tab(page, "Boards")
    shows(panel, MARKUP)
    shows(panel.locator("pre"), DOCUMENT)
    panel = tab(page, "Files")
    panel.get_by_role("button", name="made").click()
    for name, content in files.items():
        panel.locator(".entries").get_by_role("button", name=name).click()
        shows(panel.locator("pre"), content)
    with page.expect_download() as saved:
        button(panel, "Download drawing.svg").click()
    assert Path(saved.value.path()).read_text() == DRAWING
    assert token not in saved.value.url
    panel.get_by_role("button", name="pixel.png").click()
    expect(panel.get_by_role("img", name="pixel.png")).to_have_js_property("naturalWidth", 1)
    assert page.evaluate("localStorage.ran") is None


def test_the_keyboard_reaches_a_long_timeline_and_a_terminal(bulkhead, watch):
    team = bulkhead.up("agents: {reader: {}}")
    send_notes(team, range(3000), lambda _: "reader")
    page = watch(team, color_scheme="dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    expect(events(page).last).to_contain_text("note 2999.")
    assert events(page).count() < 50

    page.get_by_role("listbox", name="Events").focus()
    for key, number in ("Home", 0), ("ArrowDown", 1), ("End", 2999), ("ArrowUp", 2998):
        page.keyboard.press(key)
        expect(details(page).locator("pre")).to_have_text(f"note {number}.")
        expect(page.get_by_role("option", selected=True, name="note")).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(details(page)).to_contain_text("Overview")
    page.get_by_label("Filter by words").fill("note 1234.")
    expect(events(page)).to_have_count(1)

    page.get_by_role("tab", name="Timeline").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    panel = page.get_by_role("tabpanel", name="Terminal")
    expect(panel).to_be_visible()
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    expect(panel.locator("textarea")).to_be_focused()
    page.keyboard.type("echo $AGENTLINK_NAME-$((6 * 7))\n")
    expect(panel.locator(".xterm-rows")).to_contain_text("reader-42")
    page.keyboard.press("Shift+Escape")
    expect(button(panel, "Open a shell")).to_be_focused()


def test_a_session_is_started_steered_and_removed(bulkhead, browser):
    file = bulkhead.topology("agents: {worker: {}}")
    link = dashboard_link(bulkhead, "--topology", file)
    with visit(browser, link) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        expect(page.get_by_role("main")).to_contain_text("No sessions yet")
        button(page, "Start").click()
        expect(node(page, "worker")).to_contain_text("running")
        (name,) = [session["name"] for session in bulkhead.control().call("ps")["sessions"]]

        bulkhead.run("send", name, "worker", "before")
        expect(events(page)).to_have_count(1)
        bulkhead.kill_broker()
        bulkhead.run("send", name, "worker", "after")
        expect(events(page).filter(has_text="message")).to_contain_text(["before", "after"])
        expect(events(page).filter(has_text="message")).to_have_count(2)

        expect(page.get_by_role("status")).to_have_text("running")
        for control, state in ("Pause", "paused"), ("Resume", "running"), ("Stop", "stopped"):
            button(page, control).click()
            expect(page.get_by_role("status")).to_have_text(state)
        button(page, "Remove").click()
        expect(page.get_by_role("main")).to_contain_text("No sessions yet")

        page.evaluate("location.hash = '#/absent'")
        expect(page.get_by_role("main")).to_contain_text("Cannot show absent")
        page.evaluate("sessionStorage.token = 'stale'")
        page.reload()
        expect(page.get_by_role("main")).to_contain_text("no valid token")


def test_a_crowd_shares_a_box_and_a_cycle_of_waits_is_named(bulkhead, watch):
    crowd = {f"clerk{n}": {"run": "true", "replicas": "0..1"} for n in range(200)}
    links = ["a <-> b", *(f"a -> {name}" for name in crowd)]
    team = bulkhead.up({"agents": {"a": {}, "b": {}, **crowd}, "links": links})
    page = watch(team, viewport={"width": 420, "height": 800})
    expect(node(page, "clerk0")).to_contain_text("and 199 alike")
    assert node(page, "clerk0").locator(".cell").count() == 200
    assert page.evaluate("document.documentElement.scrollWidth") == 420

    team.dealer("a").start("ask", to="b", body="you first")
    team.dealer("b").start("ask", to="a", body="no, you")
    warning = eventually(lambda: team.info().get("warnings"), "a warning")[0]
    expect(page.get_by_role("alert")).to_contain_text(warning)
    expect(details(page)).to_contain_text("a waits for a reply from b")
    expect(details(page)).to_contain_text("b waits for a reply from a")

    # Agents that are not alike, and too many to draw: the chosen one is shown with its neighbours.
    chain = [f"clerk{n} -> clerk{n + 1}" for n in range(199)]
    longer = bulkhead.up({"agents": crowd, "links": chain}, file="chain.yaml")
    page.evaluate("(name) => { location.hash = `#/${name}`; }", longer.name)
    expect(node(page, "(others)")).to_contain_text("198 other agents")
    page.get_by_title("clerk100: idle").click()
    expect(page.locator(".node .name")).to_have_text(
        ["clerk99", "clerk100", "clerk101", "197 other agents"]
    )


# Scrolls by so many pixels in each of 300 frames, and gives the frames' lengths in order.
SCROLL = """async (list, step) => {
    const lengths = [];
    for (let last = await new Promise(requestAnimationFrame); lengths.length < 300; ) {
        list.scrollTop -= step;
        const now = await new Promise(requestAnimationFrame);
        lengths.push(now - last);
        last = now;
    }
    return lengths.sort((a, b) => a - b);
}"""


@pytest.mark.slow
def test_the_page_stays_small_however_many_messages_come(bulkhead, watch):
    """With -s it prints the figures of docs/reference/performance.md."""
    bulkhead.config({"limits": {"journal": "1GiB"}})
    team = bulkhead.up({"durability": "process", "agents": {f"a{n}": {} for n in range(200)}})
    padding = " lorem ipsum" * 20
    send_notes(team, range(100_000), lambda n: f"a{n % 200}", padding)
    page = watch(team)
    started = time.monotonic()
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu_seconds():
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def heap_after(count):
        expect(events(page).last).to_contain_text(f"note {count - 1}.")
        print(
            f"{count} messages after {time.monotonic() - started:.1f} s, CPU {cpu_seconds():.1f} s"
        )
        tools.send("HeapProfiler.collectGarbage")
        heap = tools.send("Runtime.getHeapUsage")["usedSize"] / 2**20
        print(f"heap {heap:.0f} MiB, {page.locator('*').count()} elements")
        assert events(page).count() < 50
        return heap

    heap_after(100_000)
    for step in 60, 9000:
        before = cpu_seconds()
        frames = page.get_by_role("listbox", name="Events").evaluate(SCROLL, step)
        print(f"{step} px a frame: median {frames[150]:.1f} ms, p99 {frames[296]:.1f} ms")
        print(f"CPU {(cpu_seconds() - before) / 0.3:.1f} ms a frame")
    button(page, "Latest").click()

    send_notes(team, range(100_000, 240_000), lambda n: f"a{n % 200}", padding)
    full = heap_after(240_000)
    send_notes(team, range(240_000, 500_000), lambda n: f"a{n % 200}", padding)
    assert heap_after(500_000) < 1.25 * full
    expect(page.get_by_role("tabpanel")).to_contain_text("the latest")
