#!/usr/bin/python3
"""Makes every system call and fcntl command that takes a path or a descriptor, by calls.txt.

    calls.py KERNEL_FOLDER MOUNT_FOLDER

It prints what does not answer as the list says, and the calls of this kernel that the list lacks.
"""
import ctypes
import errno
import os
import re
import struct
import sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
# Those after the oldest headers that this is built with.
NEWER = """cachestat fchmodat2 map_shadow_stack futex_wake futex_wait futex_requeue statmount
    listmount lsm_get_self_attr lsm_set_self_attr lsm_list_modules mseal setxattrat getxattrat
    listxattrat removexattrat open_tree_attr file_getattr file_setattr listns rseq_slice_yield"""
header = Path("/usr/include/x86_64-linux-gnu/asm/unistd_64.h").read_text()
NUMBERS = {name: int(number) for name, number in re.findall(r"__NR_(\w+) (\d+)", header)}
NUMBERS.update({name: 451 + index for index, name in enumerate(NEWER.split())})
NUMBERS.update(uretprobe=335, uprobe=336)
F_SETLEASE, F_NOTIFY, F_GETDELEG, F_SETDELEG = 1024, 1026, 1039, 1040
F_GETOWNER_UIDS = 17
REFUSED_COMMANDS = {F_GETOWNER_UIDS, F_SETLEASE, F_NOTIFY, F_GETDELEG, F_SETDELEG}
kept = []


def address(data):
    kept.append(ctypes.create_string_buffer(data, max(len(data) + 1, 4096)))
    return ctypes.addressof(kept[-1])


def arguments():
    Path("file").write_text("content")
    os.setxattr("file", "user.a", b"b")
    os.mkdir("folder")
    os.symlink("file", "link")
    pipe, pipe_in = os.pipe()
    os.write(pipe_in, b"x")
    file, context = os.open("file", os.O_RDWR), address(b"")
    libc.syscall(NUMBERS["io_setup"], 1, ctypes.c_long(context))
    piece = address(struct.pack("QQ", address(b"x"), 1))
    request = struct.pack("QIIHhIQQq16x", 0, 0, 0, 0, 0, file, address(b""), 1, 0)
    return {
        **{name: address(name.encode()) for name in ("file", "folder", "link", "new", "user.a")},
        "fd": file, "fd2": os.open("other", os.O_RDWR | os.O_CREAT), "dir": os.open(".", 0),
        "pipe": pipe, "pipe_in": pipe_in, "epoll": libc.epoll_create1(0), "pid": os.getpid(),
        "inotify": libc.inotify_init(), "zeroes": address(b""), "piece": piece,
        "size": address(struct.pack("I", 128)), "watch": address(struct.pack("ihh", file, 1, 0)),
        "set": address((1 << file).to_bytes(128, "little")),
        "how": address(struct.pack("QQQ", 0, 0, 8)),
        "value": address(struct.pack("QII", address(b"v"), 1, 0)),
        "message": address(struct.pack("QQQQQQQ", 0, 0, piece, 1, 0, 0, 0)),
        "context": ctypes.c_long.from_address(context).value,
        "requests": address(struct.pack("Q", address(request))),
    }


def answer(folder, number, words):
    """Gives the name of the errno, or "ok". Each call has a process and a folder of its own."""
    own = f"{folder}/{len(os.listdir(folder))}"
    os.mkdir(own)
    if (child := os.fork()) == 0:
        os.chdir(own)
        known = arguments()
        values = [known[word] if word in known else int(word, 0) for word in words]
        result = libc.syscall(number, *(ctypes.c_long(value) for value in (values + [0] * 6)[:6]))
        os._exit(ctypes.get_errno() if result == -1 else 0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return errno.errorcode.get(status, str(status or "ok")).replace("ENOTSUP", "EOPNOTSUPP")


def commands(folder):
    os.chdir(folder)
    fd = os.open("commands", os.O_RDWR | os.O_CREAT)
    return {(command, kind): errno.errorcode[ctypes.get_errno()]
            if libc.fcntl(fd, command, ctypes.c_long(argument)) == -1 else "ok"
            for command in range(2048)
            for kind, argument in (("0", 0), ("fd", fd), ("zeroes", address(b"")))
            # An address is no number.
            if kind != "zeroes" or command not in (0, 2, 4, 8, 10, 1027, 1030)}


kernel, mount = sys.argv[1:]
listed = []
for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
    if not line or line.startswith("#"):
        continue
    verdict, *words = line.split()
    if verdict in ("none", "kernel"):
        listed += words
        continue
    listed.append(words[0])
    found = answer(mount, NUMBERS[words[0]], words[1:])
    expected = answer(kernel, NUMBERS[words[0]], words[1:]) if verdict == "same" else verdict
    # An older kernel lacks some, and a container forbids some.
    if found != expected and not (verdict == "same" and expected in ("ENOSYS", "EPERM")):
        print(f"wrong: {line}: {found}, not {expected}")
for name in set(NUMBERS).symmetric_difference(listed):
    print(f"wrong: {name} is either unlisted or unknown")

on_kernel, on_mount = commands(kernel), commands(mount)
for (command, kind), found in on_mount.items():
    expected = "EINVAL" if command in REFUSED_COMMANDS else on_kernel[command, kind]
    if found == expected or (expected == "EINVAL" and command in (1027, 1028)):
        continue
    verdict = "newer" if command > F_SETDELEG else "wrong"
    print(f"{verdict}: fcntl {command} with {kind}: {found}, not {expected}")
for number in range(max(NUMBERS.values()) + 1, 512):
    if answer(kernel, number, ["-1"] * 6) not in ("ENOSYS", "EPERM"):
        print(f"newer: system call {number}")
