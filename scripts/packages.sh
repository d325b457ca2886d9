# shellcheck shell=bash disable=SC2034
# What the scripts need, by Debian's names. Source this file and call install_packages.

SANDBOX_PACKAGES=(bubblewrap util-linux)
BUILD_PACKAGES=(
  "${SANDBOX_PACKAGES[@]}" g++ libc6-dev cmake ninja-build pkg-config python3
  cppzmq-dev libzmq3-dev libmsgpack-cxx-dev librocksdb-dev libspdlog-dev libboost-dev
  libarchive-dev libmimalloc-dev libseccomp-dev libssl-dev libxxhash-dev libyaml-dev
  nlohmann-json3-dev libhiredis-dev libnats-dev zlib1g-dev
)
# What the agents of the examples run.
EXAMPLE_PACKAGES=(cppcheck git make python3 shellcheck)
# What scripts/package runs.
DEB_PACKAGES=(dpkg-dev file)
WHEEL_PACKAGES=(ca-certificates python3-pip)
NPM_PACKAGES=(ca-certificates nodejs npm)
TEST_PACKAGES=(
  "${DEB_PACKAGES[@]}" bash-completion fish mandoc python3-jsonschema python3-yaml systemd zsh
  "${EXAMPLE_PACKAGES[@]}" libgtest-dev libgmock-dev librapidcheck-dev
  busybox-static ca-certificates chromium clang-22 curl
  mount netbase nodejs npm openssl postgresql procps
  libfaketime python3-pip python3-venv skopeo e2fsprogs openssh-server squashfs-tools
  python3-msgpack python3-pytest python3-pytest-timeout python3-pytest-xdist python3-zmq
)
# What `scripts/test slow` needs besides.
SLOW_TEST_PACKAGES=(docker.io podman runc runsc qemu-system-x86 lz4 mmdebstrap)
# What scripts/build-dev, scripts/fuzz and scripts/test-sanitized need besides.
CLANG_PACKAGES=(clang-22 libclang-rt-22-dev mold)
# Each clang-format lays code out in its own way, and clang-tidy is much faster from version 22.
LINT_PACKAGES=(
  clang-22 clang-format-14 clang-tidy-22 ca-certificates git nodejs npm python3-venv shellcheck
)

is_installed() {
  # Other builds of Node.js bring their own npm, and conflict with Debian's.
  if [[ $1 == npm ]] && [[ -x /usr/bin/npm ]]; then return; fi
  dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# install_packages NAME...: installs those that are missing. Without apt it only names them.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "There is no apt here, so nothing is installed. Debian calls what is needed: $*" >&2
    return 0
  fi

  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing, and there is no sudo. Run this as root, then try again:" >&2
      echo "  apt-get update && apt-get install ${missing[*]}" >&2
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi

  echo "Installing ${missing[*]}" >&2
  # The lists of a fresh machine are empty or stale. One broken source need not stop the rest.
  "${apt[@]}" update >&2 || echo "apt-get update failed; using the lists as they are." >&2
  local known=()
  for package in "${missing[@]}"; do
    if [[ $(apt-cache show "$package" 2>/dev/null) ]]; then
      known+=("$package")
    else
      echo "apt has no $package here; going on in case it is installed by another name." >&2
    fi
  done
  ((${#known[@]} == 0)) || "${apt[@]}" install --yes --no-install-recommends "${known[@]}" >&2
}
