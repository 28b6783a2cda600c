#!/usr/bin/python3
"""Random ACLs, modes and new files, and what other users may then do. It needs root."""
import os
import random
import struct
import subprocess

rng = random.Random(os.environ.get("TEST_SEED", "1"))
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
IDS = [61001, 61002, 61003]


def acl():
    entries = [(1, 0), (4, 0), (32, 0)]
    entries += [(tag, who) for tag in (2, 8) for who in IDS if rng.random() < 0.3]
    if (len(entries) > 3) != (rng.random() < 0.1):
        entries.append((16, 0))
    entries.sort()
    if rng.random() < 0.05:
        entries[rng.randrange(3)] = (rng.choice([0, 1, 3, 16, 64]), 0)
    return struct.pack("I", 2) + b"".join(
        struct.pack("HHI", tag, rng.choice([7, 7, rng.randrange(8)]), who) for tag, who in entries)


def become(user, groups):
    os.seteuid(0)
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)


def describe(path):
    names = sorted(os.listxattr(path))
    about = os.stat(path)
    return oct(about.st_mode), about.st_gid, [(n, os.getxattr(path, n).hex()) for n in names]


STEPS = {
    "set": lambda path: os.setxattr(path, rng.choice([ACCESS, DEFAULT]), acl()),
    "remove": lambda path: os.removexattr(path, rng.choice([ACCESS, DEFAULT])),
    "chmod": lambda path: os.chmod(path, rng.randrange(0o1000) | rng.choice([0, 0o111, 0o2111])),
    "chown": lambda path: os.chown(path, rng.choice(IDS), rng.choice(IDS)),
    "create": lambda path: os.close(os.open(path, os.O_CREAT | os.O_RDWR, rng.randrange(0o1000))),
    "mkdir": lambda path: os.mkdir(path, rng.randrange(0o1000) | 0o111),
    "mkfifo": lambda path: (os.mkfifo(path, 0o666), print(describe(path)), os.unlink(path)),
    "unlink": os.unlink,
    "access": lambda path: print([os.access(path, n, effective_ids=True) for n in range(8)]),
}
os.chmod(".", 0o777)
for _ in range(4000):
    step = rng.choice(list(STEPS) + ["set", "access"])
    path = "/".join(rng.choice("abc") for _ in range(rng.randint(1, 3)))
    os.umask(rng.choice([0, 0o22, 0o77]))
    become(rng.choice([0, 0] + IDS), rng.sample(IDS, rng.randrange(3)))
    try:
        STEPS[step](path)
        print(step, path, describe(path))
    except OSError as error:
        print(step, path, error.errno)
become(0, [])

print(flush=True)
subprocess.run("""
    mkdir kept && mv [abc] kept && setfacl -Rm u:61001:rX,d:g:61002:rw kept
    cp -a kept copied && rsync -aA kept/ synced && mkdir unpacked
    tar --acls -C kept -c . | tar --acls -C unpacked -x
    for folder in kept copied synced unpacked; do
      (cd $folder && find . | sort | xargs getfacl -n) | cksum
    done""", shell=True, check=True)
