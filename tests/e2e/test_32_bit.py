"""32-bit x86 programs run in a sandbox, and the filter holds for them."""

import errno
import platform
import subprocess

import pytest

# It exits with the errno of one system call, or with 0 if that succeeds.
PROGRAM = """
void _start(void) {
  static int socket_arguments[] = {1, 1, 0};
  int result;
  __asm__ volatile("int $0x80" : "=a"(result) : "a"(CALL), "b"(FIRST), "c"(socket_arguments));
  __asm__ volatile("int $0x80" : : "a"(1), "b"(result < 0 ? -result : 0));
}
"""
CALLS = {
    "getuid32": (199, 0, 0),
    "unshare-user": (310, 0x10000000, errno.EPERM),
    "socketcall-socket": (102, 1, errno.ENOSYS),
    "socketcall-socketpair": (102, 8, errno.ENOSYS),
    "keyctl": (288, 0, errno.ENOSYS),
}


@pytest.mark.parametrize("user", [{}, {"user": "root"}], ids=["agent", "root"])
def test_a_32_bit_program_runs_under_the_same_refusals(bulkhead, user):
    assert platform.machine() == "x86_64"
    source = bulkhead.write("call.c", PROGRAM)
    for name, (call, first, _) in CALLS.items():
        options = ["-m32", "-static", "-nostdlib", "-fno-pic", f"-DCALL={call}", f"-DFIRST={first}"]
        subprocess.run(["gcc", *options, source, "-o", bulkhead.work / name], check=True)
    session = bulkhead.up({"agents": {"a": {"files": list(CALLS), **user}}})
    for name, (_, _, expected) in CALLS.items():
        session.exec("a", f"./{name}", code=expected)
