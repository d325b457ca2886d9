"""Packing agentlink/typescript, installing the tarball, and running programs that use it."""

import functools
import hashlib
import json
import textwrap
from pathlib import Path
from typing import Any

from harness.commands import Background
from harness.downloads import made_once
from harness.installation import REPOSITORY, Bulkhead

PACKAGE = REPOSITORY / "agentlink/typescript"
DRIVER = REPOSITORY / "tests/conformance/drivers/typescript_driver.ts"

_NPM = 'npm() { command npm --no-audit --no-fund --no-update-notifier --prefer-offline "$@"; }'
_INSTALL_TOOLS = f"""{_NPM}
cp "$1/package.json" "$1/package-lock.json" .
npm ci --ignore-scripts
"""
_PACK_AND_INSTALL = f"""{_NPM}
package=$1 tools=$2 driver=$3
shift 3
mkdir source
cp -r "$package/src" "$package"/*.json source
ln -s "$tools/node_modules" source
(cd source && npm pack --pack-destination ..)
rm -r source
echo '{{"type": "module"}}' > package.json
npm install --ignore-scripts ./*.tgz "$@"
cp "$driver" .
node_modules/.bin/tsc --strict --module nodenext --target es2022 typescript_driver.ts
"""

_PRELUDE = """
import assert from "node:assert/strict";
import * as agentlink from "bulkhead-agentlink";
import { connect, up } from "bulkhead-agentlink/host";

async function thrown(promise, kind, words = "") {
  const error = await promise.then(() => assert.fail(`no ${kind.name}`), (error) => error);
  if (!(error instanceof kind && error.message.includes(words))) throw error;
  return error;
}

async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}
"""


def _digest(*files: Path) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def project() -> Path:
    """A fresh project that has the tarball, installed, and the driver, compiled against that.

    It is made again when the sources change. Do not write in it.
    """
    lock = PACKAGE / "package-lock.json"
    tools = made_once("typescript", ["tools", _digest(lock)], _INSTALL_TOOLS, PACKAGE)
    locked = json.loads(lock.read_text())["packages"]
    pins = [
        f"{name}@{locked[f'node_modules/{name}']['version']}"
        for name in ("zeromq", "@msgpack/msgpack", "typescript", "@types/node")
    ]
    sources = [*sorted(PACKAGE.glob("src/*")), *sorted(PACKAGE.glob("*.json")), DRIVER]
    inputs = ["project", _digest(*sources), _PACK_AND_INSTALL]
    return made_once("typescript", inputs, _PACK_AND_INSTALL, PACKAGE, tools, DRIVER, *pins)


def program(script: str) -> list[str]:
    """The command for a script, which may use what _PRELUDE has."""
    return ["node", "--input-type=module", "-e", _PRELUDE + textwrap.dedent(script)]


def agent(script: str | None = None, **keys: Any) -> dict[str, Any]:
    """An agent of a topology, in whose sandbox a `program` finds the package."""
    mounts = [{"from": str(project() / "node_modules"), "to": "/node_modules"}]
    return {"mounts": mounts, **({"run": program(script)} if script else {}), **keys}


def start_on_host(bulkhead: Bulkhead, script: str, **env: str) -> Background:
    modules = bulkhead.root / "node_modules"
    if not modules.exists():
        modules.symlink_to(project() / "node_modules")
    return bulkhead.spawn(*program(script), env=env)
