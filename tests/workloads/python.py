#!/usr/bin/python3
"""Imports, shutil and the rest of Python's file handling."""
import compileall
import filecmp
import hashlib
import importlib
import json
import mmap
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import _bz2

# A package, its cached bytecode, a zip file and an extension module.
shutil.copytree(Path(json.__file__).parent, "own_json", ignore=shutil.ignore_patterns("__pycache__"))
shutil.copy2(_bz2.__file__, ".")
Path("answer.py").write_text("VALUE = 42\n")
with zipfile.ZipFile("packed.zip", "w") as archive:
    archive.writestr("zipped.py", "VALUE = 'from a zip file'\n")
assert compileall.compile_dir("own_json", quiet=1)
print(sorted(map(str, Path("own_json").rglob("*.pyc"))), flush=True)
subprocess.run([sys.executable, "-c", """
import os, sys
sys.path[:0] = [os.getcwd(), "packed.zip"]
import _bz2, answer, own_json, zipped
print(answer.VALUE, zipped.VALUE, own_json.dumps([1]), os.path.relpath(_bz2.__file__))
"""], check=True)

sys.path.insert(0, os.getcwd())
answer = importlib.import_module("answer")
Path("answer.py").write_text("VALUE = 'changed'\n")
print(importlib.reload(answer).VALUE)

Path("data").write_bytes(bytes(range(256)) * 20_000)
os.setxattr("data", "user.colour", b"green")
os.utime("data", ns=(1, 1_234_567_890_123_456_789))
shutil.copy2("data", "own_json/data")
os.symlink("data", "own_json/link")
shutil.copytree("own_json", "twin", symlinks=True)
print(os.getxattr("twin/data", "user.colour"), os.stat("twin/link").st_mtime_ns)
shutil.unpack_archive(shutil.make_archive("archive", "gztar", "twin"), "unpacked")
with tempfile.TemporaryDirectory() as outside:
    shutil.move(shutil.move("unpacked", outside), "returned")
comparison = filecmp.dircmp("twin", "returned")
print(sorted(comparison.same_files), comparison.diff_files, comparison.left_only)
shutil.rmtree("twin")
assert shutil.disk_usage(".").free > 0

with tempfile.TemporaryFile(dir=".") as unnamed:
    subprocess.run(["seq", "3"], stdout=unnamed, check=True)
    unnamed.seek(0)
    print(unnamed.read())


def stamp(index):
    with open("data", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[index * 5000:index * 5000 + 4] = b"mark"


with multiprocessing.Pool(3) as pool:
    pool.map(stamp, range(30))
print(hashlib.sha256(Path("data").read_bytes()).hexdigest())
print(sorted((entry.name, entry.is_dir()) for entry in os.scandir()))
