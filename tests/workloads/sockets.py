#!/usr/bin/python3
"""Python's multiprocessing, with its sockets and temporary files in this folder."""
import multiprocessing
import os
from multiprocessing import reduction


def append(pipe, seen):
    os.write(reduction.recv_handle(pipe), b"child\n")
    seen["by"] = "child"


if __name__ == "__main__":
    os.environ["TMPDIR"] = os.getcwd()
    for method in "fork", "spawn", "forkserver":
        context = multiprocessing.get_context(method)
        with context.Manager() as manager, open(method, "w+b", buffering=0) as file:
            ours, theirs = context.Pipe()
            seen = manager.dict()
            child = context.Process(target=append, args=(theirs, seen))
            child.start()
            reduction.send_handle(ours, file.fileno(), child.pid)
            child.join()
            print(method, manager.address.startswith(os.getcwd()), dict(seen), file.tell())
