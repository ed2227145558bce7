"""A service with a pooled connection to one peer. Run by gunicorn, or by itself as a worker.

PEER is that peer's URL: redis://, postgres://, http:// or https://. /work asks it, and so does any
other path unless HEALTH is "own", or "background" for the result of a check that a thread repeats.
QUERY is what it asks PostgreSQL. BESIDE lists other things that it does, each as KIND=HOST.
"""

import contextlib
import http.client
import os
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

PEER = urlsplit(os.environ["PEER"])
HOST = PEER.hostname or ""
TIMEOUT = float(os.environ.get("TIMEOUT", "60"))
PASSWORD = os.environ.get("PASSWORD", "")
HEALTH = os.environ.get("HEALTH")
pool = threading.local()
check_has_failed = threading.Event()


class PeerError(Exception):
    """The peer's own words."""


def is_on(knob: str) -> bool:
    return Path("/knobs", f"{knob}-{os.environ['NAME']}").exists()


def redis(peer: socket.socket, command: str) -> None:
    peer.sendall(f"{command}\r\n".encode())
    reply = peer.recv(512).decode().strip()
    if not reply or reply.startswith("-"):
        raise PeerError(reply[1:] or "Connection closed by server.")


def until_postgres_is_ready(peer: socket.socket) -> None:
    with peer.makefile("rb", buffering=0) as stream:
        while kind := stream.read(1):
            (length,) = struct.unpack("!i", peer.recv(4, socket.MSG_WAITALL))
            body = peer.recv(length - 4, socket.MSG_WAITALL) if length > 4 else b""
            if kind == b"E":
                fields = {field[:1]: field[1:].decode() for field in body.split(b"\0")}
                raise PeerError(f"{fields[b'S']}:  {fields[b'M']}")
            if kind == b"Z":
                return
    raise PeerError("server closed the connection unexpectedly")


def connect() -> socket.socket:
    peer = socket.create_connection((HOST, 8080), timeout=TIMEOUT)
    if PEER.scheme == "https":
        context = ssl.create_default_context(cafile="/ca/ca.crt")
        return context.wrap_socket(peer, server_hostname="payments")
    if PEER.scheme == "postgres":
        hello = struct.pack("!i", 196608) + b"user\0postgres\0\0"
        peer.sendall(struct.pack("!i", len(hello) + 4) + hello)
        until_postgres_is_ready(peer)
    if PASSWORD:
        redis(peer, f"AUTH {PASSWORD}")
    return peer


def get(peer: socket.socket, path: str) -> None:
    peer.sendall(f"GET {path} HTTP/1.1\r\nHost: peer\r\n\r\n".encode())
    reply = http.client.HTTPResponse(peer)
    reply.begin()
    reply.read()
    if reply.status >= 500:
        raise PeerError(f"HTTP Error {reply.status}: {reply.reason}")


def ask() -> None:
    peer: socket.socket = pool.__dict__.pop("peer", None) or connect()
    try:
        if PEER.scheme == "redis":
            redis(peer, "SET seen 1")
        elif PEER.scheme == "postgres":
            query = os.environ.get("QUERY", "SELECT count(*) FROM orders").encode() + b"\0"
            peer.sendall(b"Q" + struct.pack("!i", len(query) + 4) + query)
            until_postgres_is_ready(peer)
        else:
            get(peer, PEER.path or "/work")
    except BaseException:
        peer.close()
        raise
    if "NO_POOL" in os.environ:
        peer.close()
    else:
        pool.peer = peer


def app(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    status = "503 Service Unavailable" if check_has_failed.is_set() else "200 OK"
    try:
        if request["PATH_INFO"] == "/work" or HEALTH is None:
            ask()
        if is_on("hang"):
            threading.Event().wait()
        if is_on("error"):
            raise KeyError("currency")
    except (OSError, PeerError, KeyError) as error:
        print(f"ERROR {type(error).__name__}: {error}", file=sys.stderr, flush=True)
        status = "503 Service Unavailable"
    start_response(status, [("Content-Length", "0")])
    return []


def keep_checking() -> None:
    while True:
        try:
            ask()
            check_has_failed.clear()
        except (OSError, PeerError) as error:
            print(f"ERROR check failed: {error}", file=sys.stderr, flush=True)
            check_has_failed.set()
        time.sleep(3)


if HEALTH == "background":
    threading.Thread(target=keep_checking, daemon=True).start()


def ship(peer: socket.socket) -> None:
    peer.sendall(b"a line of the log\n")
    time.sleep(0.3)


CHORES: dict[str, tuple[int, Callable[[socket.socket], None]]] = {
    "watch": (8080, lambda peer: get(peer, "/watch")),
    "poll": (8080, lambda peer: get(peer, "/poll")),
    "pop": (8080, lambda peer: redis(peer, "BLPOP nothing 3")),
    "idle": (8080, lambda _: time.sleep(900)),
    "ship": (9000, ship),
    "collector": (4317, ship),
}


def beside(kind: str, host: str) -> None:
    port, step = CHORES[kind]
    while True:
        with contextlib.suppress(OSError), socket.create_connection((host, port)) as peer:
            while True:
                step(peer)
        time.sleep(1)


for chore in os.environ.get("BESIDE", "").split():
    threading.Thread(target=beside, args=chore.split("="), daemon=True).start()

if __name__ == "__main__":
    while True:
        ask()
        time.sleep(1)
