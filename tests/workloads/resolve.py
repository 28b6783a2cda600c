#!/usr/bin/python3
"""openat2() with random paths and limits, in a tree of symlinks."""
import ctypes
import os
import random
import struct

libc = ctypes.CDLL(None, use_errno=True)
rng = random.Random(os.environ.get("TEST_SEED", "1"))
OPENAT2, NO_XDEV, NO_MAGICLINKS, NO_SYMLINKS, BENEATH, IN_ROOT = 437, 1, 2, 4, 8, 16
top = os.getcwd()
# No path climbs out of this.
base = "/".join("u" * 24)
os.makedirs(f"{base}/d/d")
for folder in base, f"{base}/d", f"{base}/d/d":
    open(f"{folder}/f", "w").close()
    for link, target in {"up": "..", "down": "d/f", "root": "/d", "loop": "loop"}.items():
        os.symlink(target, f"{folder}/{link}")
start = os.open(f"{base}/d", os.O_PATH)

for _ in range(4000):
    names = [rng.choice("d d f .. . up down root loop".split()) for _ in range(rng.randint(1, 5))]
    resolve = rng.choice([0, BENEATH, IN_ROOT]) | rng.choice([0, 0, NO_MAGICLINKS, NO_SYMLINKS])
    scoped = resolve & (BENEATH | IN_ROOT)
    path = (rng.choice(["", "", "/"]) if scoped else "") + "/".join(names)
    flags = rng.choice([os.O_RDONLY, os.O_PATH | os.O_NOFOLLOW, os.O_NOFOLLOW])
    how = struct.pack("QQQ", flags, 0, resolve | (rng.choice([0, NO_XDEV]) if scoped else 0))
    # A rename anywhere on the machine makes the kernel ask for another try.
    while (fd := libc.syscall(OPENAT2, start, path.encode(), how, len(how))) < 0:
        if ctypes.get_errno() != 11:
            break
    found = ctypes.get_errno() if fd < 0 else os.readlink(f"/proc/self/fd/{fd}").removeprefix(top)
    print(path, flags, resolve, found)
    if fd >= 0:
        os.close(fd)
