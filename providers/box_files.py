"""What every box gets besides its image, so that an agent finds what it would under bubblewrap."""

import re
import stat
from collections.abc import Mapping, Sequence

from .messages import BoxSpec, Layout
from .trees import AGENT_ID, Tree, file, folder, merge, put, symlink

OURS = "/run/bulkhead"
USER_HOME = "/home/agent"
TEMPLATE_HOME = "/root"  # Where a template's setup had it.

# The links into /usr that a system may have at its top.
SYSTEM_FOLDERS = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# What the template `host` shows of /etc. Never a folder that may also hold keys or passwords.
PUBLIC_ETC = (
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/mime.types",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
)


def layout_of(spec: BoxSpec, image_env: Mapping[str, str] | None = None) -> Layout:
    env = {"USER": "agent", "LOGNAME": "agent", "GIT_CONFIG_SYSTEM": f"{OURS}/gitconfig"}
    home = TEMPLATE_HOME if spec.layers else USER_HOME
    # Where the image is read-only, these make pip and npm install in $HOME.
    env |= {"PIP_BREAK_SYSTEM_PACKAGES": "1", "npm_config_prefix": f"{home}/.local"}
    env |= {name: value for name, value in (image_env or {}).items() if name != "HOME"}
    return Layout(programs=f"{OURS}/bin", run=f"{OURS}/run", home=home, env=env)


def variables(assignments: Sequence[str]) -> dict[str, str]:
    return {name: value for name, _, value in (a.partition("=") for a in assignments) if name}


def hostname_of(spec: BoxSpec) -> str:
    """The name never has two dashes in a row, where some Firecrackers split kernel arguments."""
    return re.sub(r"[^A-Za-z0-9]+", "-", spec.agent)[:63].strip("-") or "agent"


def gitconfig_of(spec: BoxSpec) -> str:
    name = re.sub(r"[^\w.-]", "-", spec.agent)
    return (
        f"[user]\n\tname = {name}\n\temail = {name}@bulkhead.invalid\n"
        "[safe]\n\tdirectory = *\n[include]\n\tpath = /etc/gitconfig\n"
    )


def hosts_of(spec: BoxSpec) -> str:
    return f"127.0.0.1 localhost {hostname_of(spec)}\n::1 localhost\n"


def own_files(spec: BoxSpec) -> Tree:
    """Bulkhead's files in a box. Their parent folders are left out, so the image keeps its own."""
    layout = layout_of(spec)
    files = {
        OURS: folder(owner=0),
        layout.programs: folder(owner=0),
        f"{layout.programs}/agentlink": file(spec.agentlink, 0o755, owner=0),
        f"{OURS}/gitconfig": file(gitconfig_of(spec).encode(), owner=0),
        layout.run: folder(0o700),
        layout.workspace: folder(),
        layout.home: folder(),
    }
    return {path[1:]: node for path, node in files.items()}


def with_agent(passwd: bytes, home: str) -> bytes:
    """The agent's line follows root's, ahead of any user of the image's with the same number."""
    lines = [line for line in passwd.splitlines() if not line.startswith(b"agent:")]
    lines = lines or [b"root:x:0:0::/root:/bin/sh"]
    lines.insert(1, f"agent:x:{AGENT_ID}:{AGENT_ID}::{home}:/bin/sh".encode())
    return b"\n".join(lines) + b"\n"


def add_account_and_mount_points(tree: Tree, home: str) -> Tree:
    """Adds an account, and the folders that are mounted on."""

    def read(path: str) -> bytes:
        return tree[path].read() if path in tree and stat.S_ISREG(tree[path].mode) else b""

    group = (read("etc/group") or b"root:x:0:").rstrip(b"\n") + b"\nagent:x:%d:\n" % AGENT_ID
    put(tree, "etc/passwd", file(with_agent(read("etc/passwd"), home)))
    put(tree, "etc/group", file(group))
    put(tree, "etc/hosts", file(b""))
    for path in ("/dev", "/proc", "/sys", "/workspace", home, OURS):
        put(tree, path[1:], folder())
    put(tree, "tmp", folder(0o1777))
    return tree


def template_root(spec: BoxSpec) -> Tree:
    return add_account_and_mount_points(merge(spec.agentlink, spec.layers), TEMPLATE_HOME)


def bare_root() -> Tree:
    """The template `host`, less what is mounted from the host."""
    tree: Tree = {}
    put(tree, "etc/nsswitch.conf", file(b"passwd: files\ngroup: files\nhosts: files\n"))
    put(tree, "var/tmp", symlink("/tmp"))
    return add_account_and_mount_points(tree, USER_HOME)
