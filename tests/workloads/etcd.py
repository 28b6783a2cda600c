#!/usr/bin/python3
"""Puts keys in etcd, kills it, and reads them back."""
import base64
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time

with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
    port, peer_port = one.getsockname()[1], two.getsockname()[1]
own, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
log = tempfile.TemporaryFile()


def ask(what, **fields):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in fields.items()}
    connection.request("POST", "/v3/" + what, json.dumps(encoded))
    reply = connection.getresponse()
    if reply.status != 200:
        raise OSError(reply.read())
    return json.load(reply)


def start():
    server = subprocess.Popen(
        [os.environ["TEST_FOREIGN"] + "/etcd-server/usr/bin/etcd", "--data-dir", os.getcwd() + "/d",
         "--listen-client-urls", own, "--advertise-client-urls", own, "--listen-peer-urls", peer,
         "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
         "--snapshot-count", "100"], stderr=log)
    while server.poll() is None:
        try:
            ask("kv/range", key="none")
            return server
        except OSError:
            time.sleep(0.05)
    log.seek(0)
    sys.exit(log.read().decode())


server = start()
for number in range(300):
    ask("kv/put", key=f"key{number}", value=str(number) * 2000)
ask("maintenance/defragment")
ask("kv/put", key="key300", value="300" * 2000)
server.kill()
server.wait()

server = start()
pairs = ask("kv/range", key="key", range_end="kez")["kvs"]
assert all(base64.b64decode(p["value"]) == base64.b64decode(p["key"])[3:] * 2000 for p in pairs)
print(len(pairs), sorted(os.listdir("d/member")))
server.terminate()
server.wait()
