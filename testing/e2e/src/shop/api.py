"""The shop's API. It is ready when it can connect to all that it needs."""

import os
import socket
import time
from collections.abc import Iterable
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment


def is_on(knob: str) -> bool:
    return any(Path("/knobs", f"{knob}-{who}").exists() for who in ("api", socket.gethostname()))


def status() -> str:
    if is_on("leak"):
        Path("/knobs/leak-api").unlink(missing_ok=True)
        bytearray(b"x") * (512 << 20)
    if is_on("hang"):
        time.sleep(1.5)
    if is_on("wait"):
        with socket.create_connection(("cache", 8080)) as cache:
            cache.sendall(b"BLPOP orders 1.5\r\n")
            cache.recv(16)
    if is_on("lose"):
        Path("/shop/rates.json").read_bytes()
    if is_on("error"):
        return "500 Internal Server Error"
    try:
        for host in os.environ["NEEDS"].split():
            socket.create_connection((host, 8080), timeout=0.4).close()
        if "REDIS" in os.environ:
            with socket.create_connection((os.environ["REDIS"], 8080), timeout=30) as redis:
                redis.sendall(b"PING\r\n")
                redis.recv(16)
    except OSError:
        return "503 Service Unavailable"
    return "200 OK"


def app(_: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    start_response(status(), [("Content-Length", "0")])
    return []
