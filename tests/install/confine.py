"""Runs a program in another root, as another user, and without io_uring: confine.py ROOT UID:GID VARIABLES PROGRAM..."""

import ctypes
import errno
import json
import os
import struct
import sys

PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x0005_0000, 0x7FFF_0000
IO_URING_SETUP = 425


def refuse_io_uring():
    steps = [
        (LOAD, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),
        (RETURN, 0, 0, FAIL | errno.EPERM),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program) == 0


root, user, variables, program, *arguments = sys.argv[1:]
uid, gid = map(int, user.split(":"))
environment = json.loads(variables)
refuse_io_uring()
os.chroot(root)
os.chdir("/")
os.setgroups([])
os.setgid(gid)
os.setuid(uid)
os.execve(f"{environment['PATH']}/{program}", [program, *arguments], environment)
