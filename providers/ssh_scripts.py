"""What `sandbox: ssh` runs on a host, which needs only sh, tar, flock, setsid and bwrap.

Values reach a script as arguments, never as text of its own. An owner's folder there holds:

    cache/agentlink-HASH/, cache/root-KEY/   shared and read-only; kept a week past their last use
    BOX/                                     one box, whose keeper holds a lock on this folder
"""

import platform

from . import box_files
from .messages import Box, BoxSpec, Layout
from .trees import AGENT_ID

PRELUDE = """
set -eu; umask 077; top=$1; shift
enter() { mkdir -p "$top/cache"; cd "$top"; }
erase() { chmod -R u+rwX "$1" 2>/dev/null || :; rm -rf "$1"; }
lives() { [ -d "$1" ] && ! flock -ns 8 2>/dev/null 8<"$1"; }
"""

GREET = f"""
fail() {{ echo "$1" >&2; exit "$2"; }}
[ "$(id -u)" != 0 ] || fail "an agent is never the host's root; log in as another user" 1
[ "$(uname -sm)" = "Linux {platform.machine()}" ] || fail "it is not {platform.machine()} Linux" 1
command -v bwrap >/dev/null || fail "bwrap is not on its PATH; install bubblewrap there" 1
enter; echo ready
for name; do if [ -d "cache/$name" ]; then touch "cache/$name"; echo "$name"; fi; done
find cache -mindepth 1 -maxdepth 1 -mtime +7 | while read -r old; do
  grep -qsxF "$old" ./*/uses || erase "$old"
done
"""

# tar takes a stream that is cut between two entries for a whole one, so this entry ends each.
LAST = "~whole"
STORE = f"""
enter; draft=$(mktemp -d cache/draft-XXXXXX); trap 'erase "$draft"' EXIT
tar -xpf - -C "$draft"; rm "$draft/{LAST}"
mv -T "$draft" "cache/$1" 2>/dev/null || [ -d "cache/$1" ]
"""

# The keeper outlasts the connection, and removes the box when its supervisor has ended.
KEEPER = """
box=$1; shift
bwrap --info-fd 4 --seccomp 5 "$@" 4>"$box/info" 5<"$box/seccomp" 9<&- 2>"$box/errors" ||
  [ -S "$box/run/link.sock" ] || { mv "$box/info" "$box/failed"; exit; }
rm -f "$box/info"; chmod -R u+rwX "$box"; rm -rf "$box"
"""

START = f"""
enter; box=$1; program=$2; root=$3; shift 3
if ! lives "$box"; then
  erase "$box"; mkdir "$box" "$box/run" "$box/workspace" "$box/home" "$box/tmp"
  tar -xf - -C "$box"
  printf 'cache/%s\\n' "$program" "$root" >"$box/uses"
  ln "cache/$program/agentlink" "$box/agentlink"
  case $root in root-bare-*)
    for system in {" ".join(box_files.SYSTEM_FOLDERS)}; do
      if [ -L "$system" ]; then set -- --symlink "$(readlink "$system")" "$system" "$@"
      else set -- --ro-bind-try "$system" "$system" "$@"; fi
    done
  esac
  if bwrap --help | grep -q -e --disable-userns; then set -- --disable-userns "$@"; fi
  exec 9<"$box"; flock 9
  env -i PATH="$PATH" setsid sh -c '{KEEPER}' sh "$box" "$@" </dev/null >/dev/null 2>&1 &
  exec 9<&-
fi
until [ -S "$box/run/link.sock" ]; do
  lives "$box" || {{ tail -c 1000 "$box/errors" >&2; erase "$box"; exit 1; }}
  sleep 0.02
done
"""

# In a sandbox of its own, since the agent could make its socket a symlink to any on the host.
ATTACH = """
cd "$top" 2>/dev/null && lives "$1" || exit 69
exec env -i PATH="$PATH" bwrap --unshare-all --die-with-parent --proc /proc \\
  --ro-bind "$1/agentlink" "$2" --ro-bind "$1/run" "$4" "$2" "$3" "$4"
"""

# A pid may have been used again, so it is checked to be a child of this box's bwrap.
DESTROY = r"""
cd "$top" 2>/dev/null || exit 0
while lives "$1"; do
  pid=$(sed -n 's/.*"child-pid": *\([0-9]*\).*/\1/p' "$1/info" 2>/dev/null) || :
  parent=$(sed -n 's/^PPid:[^0-9]*//p' "/proc/${pid:-0}/status" 2>/dev/null) || :
  if grep -qsaF "$1/run" "/proc/${parent:-0}/cmdline"; then kill -9 "$pid" 2>/dev/null || :; fi
  sleep 0.02
done
erase "$1"
"""

LIST = """
if [ -d "$top" ]; then ls "$top"; fi
"""


def sandbox_words(box: Box, spec: BoxSpec, layout: Layout, program: str, root: str) -> list[str]:
    """bubblewrap's arguments. Sources are relative to the owner's folder."""
    words = [f"--unshare-{part}" for part in ("user", "ipc", "pid", "net", "uts", "cgroup")]
    words += ["--uid", str(AGENT_ID), "--gid", str(AGENT_ID), "--cap-drop", "ALL"]
    words += ["--hostname", box_files.hostname_of(spec), "--new-session", "--clearenv"]
    words += ["--as-pid-1", "--die-with-parent", "--chdir", "/"]
    if spec.layers:
        words += ["--ro-bind", f"cache/{root}", "/"]
    else:
        words += ["--ro-bind", "/usr", "/usr", "--symlink", "/tmp", "/var/tmp"]
        for name in ("passwd", "group", "nsswitch.conf"):
            words += ["--ro-bind", f"cache/{root}/etc/{name}", f"/etc/{name}"]
        for path in box_files.PUBLIC_ETC:
            words += ["--ro-bind-try", path, path]
    words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", box_files.OURS]
    for how, source, target in (
        ("--ro-bind", f"cache/{program}", layout.programs),
        ("--ro-bind", f"{box.name}/gitconfig", f"{box_files.OURS}/gitconfig"),
        ("--ro-bind", f"{box.name}/hosts", "/etc/hosts"),
        ("--bind", f"{box.name}/run", layout.run),
        ("--bind", f"{box.name}/workspace", layout.workspace),
        ("--bind", f"{box.name}/home", layout.home),
        ("--bind", f"{box.name}/tmp", "/tmp"),
        ("--bind", f"{box.name}/tmp", "/dev/shm"),
    ):
        words += [how, source, target]
    for path in (box_files.OURS, "/dev", "/"):
        words += ["--remount-ro", path]
    return [*words, "--", *layout.supervisor(spec.lifetime_s)]
