"""The disk and the kernel of a Debian 12 guest with systemd, made once. It takes root."""

from pathlib import Path

from harness.downloads import made_once

SYSTEM = "systemd systemd-sysv dbus dbus-user-session libpam-systemd login udev kmod procps"
KERNEL = "linux-image-cloud-amd64 tiny-initramfs"
SANDBOXES = "bubblewrap python3-minimal"
LIBRARIES = "libarchive13 libmimalloc2.0 librocksdb7.8 libspdlog1.10 libyaml-0-2 libzmq5"

# The mounts that the installer makes stay in a namespace of its own.
SCRIPT = """
    unshare --mount mmdebstrap --quiet --variant=essential --include="$1" bookworm root
    chroot root useradd --create-home --uid 1000 --password '' --shell /bin/bash user
    chroot root passwd --delete --quiet root
    echo guest > root/etc/hostname
    cp root/boot/vmlinuz-* vmlinuz
    mkfs.ext4 -q -d root root.img 3G
    rm -rf --one-file-system root
"""


def guest_image() -> Path:
    """A folder with `vmlinuz` and `root.img`. Root and `user` log in with no password."""
    packages = f"{SYSTEM} {KERNEL} {SANDBOXES} {LIBRARIES}"
    return made_once("guest", [*packages.split(), SCRIPT], SCRIPT, packages)
