#!/usr/bin/python3
"""The inotify events of random calls."""
import ctypes
import os
import random
import struct

libc = ctypes.CDLL(None, use_errno=True)
rng = random.Random(os.environ.get("TEST_SEED", "1"))
ALL_EVENTS, MOVED_FROM, MOVED_TO = 0xFFF, 0x40, 0x80
# Events on a file that has lost the name it was opened by go only to its own watches.
EXCL_UNLINK = 0x4000000
instance = libc.inotify_init1(os.O_NONBLOCK)
numbers = {-1: -1}


def name():
    return "/".join(rng.choice("abc") for _ in range(rng.choice([1, 1, 2])))


def watch(path):
    mask = rng.choice([ALL_EVENTS, ALL_EVENTS, rng.randrange(1, ALL_EVENTS)])
    number = libc.inotify_add_watch(instance, path.encode(), mask | EXCL_UNLINK)
    return numbers.setdefault(number, len(numbers))


def events():
    try:
        data = os.read(instance, 65536)
    except BlockingIOError:
        return []
    found, cookie_seen = [], None
    while data:
        number, mask, cookie, length = struct.unpack_from("iIII", data)
        assert bool(cookie) == bool(mask & (MOVED_FROM | MOVED_TO))
        text = data[16:16 + length].rstrip(b"\0").decode()
        found.append((numbers[number], hex(mask), text, cookie != 0 and cookie == cookie_seen))
        data, cookie_seen = data[16 + length:], cookie
    # Kernels differ in the order of one call's events, and in whether they merge repeats.
    return sorted(set(found))


def use(path, flags, action):
    fd = os.open(path, flags)
    try:
        action(fd)
    finally:
        os.close(fd)


def write(path):
    use(path, os.O_WRONLY | os.O_CREAT | rng.choice([0, os.O_TRUNC, os.O_APPEND]),
        lambda fd: os.write(fd, b"data"))


STEPS = {
    "watch": lambda path: print(watch(rng.choice([".", path]))),
    "write": write,
    "read": lambda path: use(path, os.O_RDONLY, lambda fd: os.read(fd, 1)),
    "list": os.listdir,
    "allocate": lambda path: use(path, os.O_RDWR, lambda fd: os.posix_fallocate(fd, 0, 9)),
    "truncate": lambda path: os.truncate(path, 1),
    "chmod": lambda path: os.chmod(path, 0o755),
    "utime": lambda path: os.utime(path, (1, 2)),
    "xattr": lambda path: os.setxattr(path, "user.a", b"b"),
    "mkdir": os.mkdir,
    "rmdir": os.rmdir,
    "unlink": os.unlink,
    "rename": lambda path: os.rename(path, name()),
    "exchange": lambda path: libc.renameat2(-100, path.encode(), -100, name().encode(), 2),
    "link": lambda path: (os.link(path, "linked"), os.unlink("linked")),
}
for _ in range(3000):
    step, path = rng.choice(list(STEPS)), name()
    try:
        STEPS[step](path)
    except OSError as error:
        print(error.errno, end=" ")
    print(step, path, events())
