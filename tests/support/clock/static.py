"""Runs a statically linked x86-64 program with its wall clock moved by FAKETIME, such as `-400d`.

The program is stopped before its first instruction, and its own copy of the kernel's `clock_gettime`, in the
vDSO, is replaced by one that adds the offset. The program's code is not changed.
"""

import ctypes
import os
import struct
import sys

TRACE_ME, DETACH, AT_SYSINFO_EHDR = 0, 17, 33
libc = ctypes.CDLL(None)


def vdso_of(pid):
    with open(f"/proc/{pid}/auxv", "rb") as vector:
        return dict(struct.iter_unpack("QQ", vector.read()))[AT_SYSINFO_EHDR]


def clock_gettime(seconds):
    return b"".join(
        (
            bytes.fromhex("b8e4000000 0f05"),  # mov eax, SYS_clock_gettime; syscall
            bytes.fromhex("85ff 7507"),  # test edi, edi; jnz over the add, unless CLOCK_REALTIME
            bytes.fromhex("488106") + struct.pack("i", seconds),  # add [rsi], seconds
            bytes.fromhex("c3"),  # ret
        )
    )


def main():
    function = ctypes.CDLL("linux-vdso.so.1")["__vdso_clock_gettime"]
    offset = ctypes.cast(function, ctypes.c_void_p).value - vdso_of("self")
    if not (child := os.fork()):
        libc.ptrace(TRACE_ME, 0, None, None)
        os.execv(sys.argv[1], sys.argv[1:])
    os.waitpid(child, 0)
    with open(f"/proc/{child}/mem", "r+b", 0) as memory:
        start = vdso_of(child) + offset
        # Some kernels have only a jump there, with no room after it.
        opcode, distance = struct.unpack("<Bi", os.pread(memory.fileno(), 5, start))
        start += 5 + distance if opcode == 0xE9 else 0
        os.pwrite(memory.fileno(), clock_gettime(int(os.environ["FAKETIME"][:-1]) * 86400), start)
    libc.ptrace(DETACH, child, None, None)
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    main()
