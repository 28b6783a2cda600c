#!/usr/bin/python3
"""Runs a program under the system-call filter and the MemoryDenyWriteExecute of a systemd unit.

    in_unit.py UNIT PROGRAM ARGUMENT...

As under systemd, a call that the unit does not list kills the process.
"""
import errno
import mmap
import os
import socket
import subprocess
import sys
from pathlib import Path

import seccomp


def expand(name):
    if not name.startswith("@"):
        return {name}
    text = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    lines = [line.strip() for line in text.splitlines()[1:]]
    return {call for line in lines if line and line[0] != "#" for call in expand(line)}


def refuse(call, error, argument, mask, value):
    further.add_rule(seccomp.ERRNO(error), call, seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value))


lines = [line.partition("=") for line in Path(sys.argv[1]).read_text().splitlines()]
allowed, further = set(), seccomp.SyscallFilter(seccomp.ALLOW)
for key, _, value in lines:
    if key == "SystemCallFilter":
        calls = {call for name in value.lstrip("~").split() for call in expand(name)}
        allowed = allowed - calls if value.startswith("~") else allowed | calls
    elif (key, value) == ("MemoryDenyWriteExecute", "true"):
        both = mmap.PROT_WRITE | mmap.PROT_EXEC
        refuse("mmap", errno.EPERM, 2, both, both)
        for call in "mprotect", "pkey_mprotect":
            refuse(call, errno.EPERM, 2, mmap.PROT_EXEC, mmap.PROT_EXEC)
    elif key == "RestrictAddressFamilies":
        for family in set(range(46)) - {getattr(socket, name) for name in value.split()}:
            refuse("socket", errno.EAFNOSUPPORT, 0, 0xFFFF, family)
    elif (key, value) == ("RestrictNamespaces", "true"):
        further.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")

further.load()
if allowed:
    listed = seccomp.SyscallFilter(seccomp.KILL_PROCESS)
    for call in allowed | expand("@default"):
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, call) >= 0:
            listed.add_rule(seccomp.ALLOW, call)
    listed.load()
os.execvp(sys.argv[2], sys.argv[2:])
