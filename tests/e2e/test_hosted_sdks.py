"""Each service's official SDK works against the stand-in that our provider is tested against.

That is what ties a stand-in to the real API. It cannot show how the real service behaves.
"""

import contextlib
import subprocess
import sys

import pytest

from harness.clouds import SDKS, Cloud
from harness.downloads import DOWNLOAD_PATIENCE, pypi_packages

pytestmark = [pytest.mark.root, pytest.mark.slow, pytest.mark.timeout(DOWNLOAD_PATIENCE)]

COMMON = """
import os, time
NETWORK = "readlink /proc/self/ns/net"
OPEN = os.readlink("/proc/self/ns/net") + "\\n"
"""

E2B = """
from e2b import CommandExitException, Sandbox, SandboxQuery

assert Sandbox.create().commands.run(NETWORK).stdout == OPEN
boxes = [Sandbox.create(metadata={"team": "a b"}) for _ in range(2)]
box = Sandbox.create(
    metadata={"team": "a b"},
    allow_internet_access=False,
    network={"allow_public_traffic": False},
    lifecycle={"on_timeout": "pause"},
)
assert box.commands.run(NETWORK).stdout != OPEN
pages = Sandbox.list(query=SandboxQuery(metadata={"team": "a b"}))
sizes = []
while pages.has_next:
    sizes.append(len(pages.next_items()))
assert sizes == [2, 1]

box.files.write("/tmp/note", "hello")
assert box.commands.run("cat /tmp/note; id -un").stdout == "hellouser\\n"
assert box.commands.run("id -un", user="root").stdout == "root\\n"
try:
    box.commands.run("echo bad >&2; exit 3")
    raise AssertionError("it should fail")
except CommandExitException as error:
    assert (error.exit_code, error.stderr) == (3, "bad\\n")

reader = box.commands.run("read line; echo got $line", background=True, stdin=True)
reader.disconnect()
box.set_timeout(900)
assert box.pause() and box.get_info().state == "paused"
box = Sandbox.connect(box.sandbox_id)
reader = box.commands.connect(reader.pid)
box.commands.send_stdin(reader.pid, "it\\n")
assert reader.wait().stdout == "got it\\n"
assert box.kill() and not box.kill()
"""

FLY = """
import io
from sprites import SpritesClient
from sprites.exceptions import ExitError, NotFoundError
from sprites.types import ListOptions, NetworkPolicy, PolicyRule, URLSettings

client = SpritesClient(os.environ["SPRITES_TOKEN"], base_url=os.environ["SPRITES_API_URL"])
for name in ("other", "team-1", "team-2"):
    client.create_sprite(name)
box = client.create_sprite("team-3", labels=["mine"], url_settings=URLSettings(auth="sprite"))
first = client.list_sprites(ListOptions(prefix="team-"))
last = client.list_sprites(
    ListOptions(prefix="team-", continuation_token=first.next_continuation_token)
)
assert (len(first.sprites), first.has_more, len(last.sprites), last.has_more) == (2, True, 1, False)
assert client.get_sprite("team-3").labels == ["mine"]

def network():
    return box.command(*NETWORK.split()).output().decode()

assert network() == OPEN
box.update_network_policy(NetworkPolicy(rules=[PolicyRule(domain="*", action="deny")]))
assert box.get_network_policy().rules[0].action == "deny"
while network() == OPEN:
    time.sleep(0.1)

(box.filesystem() / "tmp/note").write_bytes(b"hello")
cat = box.command("cat", "/tmp/note", "-", stdin=io.BytesIO(b"\\0\\xff"))
assert cat.output() == b"hello\\0\\xff"
try:
    box.command("sh", "-c", "exit 3").run()
    raise AssertionError("it should fail")
except ExitError as error:
    assert error.exit_code() == 3
box.destroy()
try:
    client.get_sprite("team-3")
    raise AssertionError("it should be gone")
except NotFoundError:
    pass
"""

MODAL = """
import modal

app = modal.App.lookup("theirs", create_if_missing=True)
image = modal.Image.from_registry("debian:12")
boxes = [modal.Sandbox.create(app=app, image=image, tags={"team": "a"}) for _ in range(3)]
assert boxes[0].exec(*NETWORK.split()).stdout.read() == OPEN
modal.Sandbox.create(app=app, image=image, name="closed", block_network=True)
box = modal.Sandbox.from_name("theirs", "closed")
assert box.exec(*NETWORK.split()).stdout.read() not in ("", OPEN)
assert len(list(modal.Sandbox.list(app_id=app.app_id, tags={"team": "a"}))) == 3

process = box.exec("sh", "-c", "cat; echo bad >&2; exit 3", text=False)
process.stdin.write(b"\\0\\xff")
process.stdin.write_eof()
process.stdin.drain()
assert (process.stdout.read(), process.stderr.read(), process.wait()) == (b"\\0\\xff", b"bad\\n", 3)
assert box.poll() is None
box.terminate(wait=True)
assert box.poll() is not None
"""


@pytest.mark.parametrize(
    ("kind", "script", "left_after_an_hour"),
    [("e2b", E2B, 0), ("fly", FLY, 3), ("modal", MODAL, 0)],
    ids=["e2b", "fly", "modal"],
)
def test_the_official_sdk_passes(kind, script, left_after_an_hour, tmp_path):
    with contextlib.closing(Cloud(kind)) as cloud:
        packages = pypi_packages(*SDKS[kind])
        env = {**cloud.plain_env(), "HOME": str(tmp_path), "PYTHONPATH": str(packages)}
        subprocess.run([sys.executable, "-B", "-c", COMMON + script], env=env, check=True)
        assert len(cloud.names()) == 3
        cloud.skip(3600)
        assert len(cloud.names()) == left_after_an_hour
