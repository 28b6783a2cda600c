"""What a golden volume holds.

  content.py make FOLDER    fills an empty folder
  content.py full FOLDER    the same, and then takes all the space that is left
  content.py show FOLDER    prints all that a later version must find there

A new format version adds volumes beside the old ones, which never change. To make one, run `make`
on a new 32 MiB volume, kill the engine as soon as it prints "synced", so that the journal still
holds data, and compress the image with gzip. Its .txt file is what `show` prints.
"""

import hashlib
import os
import stat
import sys
import time

MIB = 1 << 20


def write(path: str, offset: int, size: int) -> None:
    """Each 4 KiB names its file and place, so the image compresses well."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    for at in range(offset, offset + size, 4096):
        os.pwrite(fd, f"{path}:{at}".encode().ljust(4096, b".")[: offset + size - at], at)
    os.fsync(fd)
    os.close(fd)


def fill(top: str) -> None:
    os.makedirs(f"{top}/folder/inner")
    write(f"{top}/empty", 0, 0)
    write(f"{top}/folder/small", 0, 5000)
    write(f"{top}/large", 0, 3 * MIB + 17)
    write(f"{top}/sparse", 5 << 30, 100)
    write(f"{top}/gone", 0, 2 * MIB)
    write(f"{top}/cut", 0, 2 * MIB)
    os.truncate(f"{top}/cut", 10_000)
    os.unlink(f"{top}/gone")
    os.link(f"{top}/folder/small", f"{top}/link")
    os.symlink("folder/small", f"{top}/symlink")
    os.rename(f"{top}/cut", f"{top}/folder/inner/na\udcffme")
    os.setxattr(f"{top}/large", "user.note", b"\0golden")
    os.chmod(f"{top}/folder", 0o2777)
    os.utime(f"{top}/empty", ns=(1, -1_234_567_891))


def take_all_space() -> None:
    reserved = os.open("reserved", os.O_WRONLY | os.O_CREAT, 0o666)
    os.posix_fallocate(reserved, 0, 3 * MIB)
    os.fsync(reserved)
    for number in range(MIB):
        try:
            write(f"journalled/filler{number}", 0, 2 * MIB if number < 1 else 200_000)
        except OSError:
            return os.sync()


def make(full: bool) -> None:
    # Whoever runs the tests must be able to read it all, and to remove it.
    os.umask(0)
    os.chmod(".", 0o777)
    fill("checkpointed")
    fd = os.open("checkpointed/filler", os.O_WRONLY | os.O_CREAT, 0o604)
    for _ in range(260):
        os.write(fd, b"wraps the journal\n")
        os.fsync(fd)
    fill("journalled")
    if full:
        take_all_space()
    write("journalled/large", 2 * MIB + 9, 300)
    print("synced", flush=True)
    time.sleep(10)


def digest(path: str, size: int) -> str:
    """Of the first 4 MiB and the last."""
    fd = os.open(path, os.O_RDONLY)
    ends = os.pread(fd, 4 * MIB, 0) + os.pread(fd, 4 * MIB, max(size - 4 * MIB, 0))
    os.close(fd)
    return hashlib.sha256(ends).hexdigest()[:16]


def show(path: str) -> None:
    info = os.lstat(path)
    facts: list[object] = [ascii(path), info.st_ino, oct(info.st_mode), info.st_nlink]
    facts += [info.st_uid, info.st_gid, info.st_size, info.st_mtime_ns]
    if stat.S_ISLNK(info.st_mode):
        facts.append(os.readlink(path))
    elif stat.S_ISREG(info.st_mode):
        facts.append(digest(path, info.st_size))
        facts += [(name, os.getxattr(path, name)) for name in os.listxattr(path)]
    print(*facts)
    if stat.S_ISDIR(info.st_mode):
        for name in sorted(os.listdir(path)):
            show(f"{path}/{name}")


os.chdir(sys.argv[2])
if sys.argv[1] in ("make", "full"):
    make(sys.argv[1] == "full")
else:
    show(".")
