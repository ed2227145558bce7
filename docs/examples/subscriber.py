#!/usr/bin/env python3
"""Follows a probelight feed over TLS and prints one JSON object a line.

It reconnects by itself. With --cursor-file it also resumes where its last run stopped.
docs/api.md says how to generate the stubs that it imports.
"""

import argparse
import random
import sys
import time
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToJson
from probelight.v1 import query_pb2, query_pb2_grpc

FEEDS = {"events": query_pb2.FEED_EVENTS, "incidents": query_pb2.FEED_INCIDENTS}
# Trying again would get the same answer.
FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
}


class Cursor:
    """The place in the feed, kept in a file if there is one."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.value = file.read_text() if file and file.exists() else ""

    def move(self, value: str) -> None:
        self.value = value
        if self.file:
            fresh = self.file.with_name(self.file.name + ".new")
            fresh.write_text(value)
            fresh.replace(self.file)


def follow(options: argparse.Namespace, token: str, cursor: Cursor) -> None:
    """Prints the feed until the stream breaks."""
    credentials = grpc.ssl_channel_credentials(options.ca.read_bytes())
    # The certificate holds this name, whatever address leads to the server.
    name = [("grpc.ssl_target_name_override", "probelight")]
    request = query_pb2.SubscribeRequest(
        feed=FEEDS[options.feed],
        filter=query_pb2.Filter(namespaces=options.namespace),
        follow=True,
        cursor=cursor.value,
    )
    with grpc.secure_channel(options.server, credentials, name) as channel:
        metadata = (("authorization", f"Bearer {token}"),)
        for response in query_pb2_grpc.QueryStub(channel).Subscribe(request, metadata=metadata):
            kind = response.WhichOneof("item")
            if kind == "caught_up":
                print("caught up", file=sys.stderr, flush=True)
            elif kind is not None:
                print(MessageToJson(getattr(response, kind), indent=None), flush=True)
            cursor.move(response.cursor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True, metavar="HOST:PORT")
    parser.add_argument("--ca", required=True, type=Path, help="ca.crt of ConfigMap probelight-ca")
    parser.add_argument("--token", required=True, type=Path, help="a token for audience probelight")
    parser.add_argument("--namespace", action="append", default=[])
    parser.add_argument("--feed", choices=FEEDS, default="incidents")
    parser.add_argument("--cursor-file", type=Path)
    options = parser.parse_args()

    cursor = Cursor(options.cursor_file)
    while True:
        token = options.token.read_text().strip()
        try:
            follow(options, token, cursor)
        except grpc.RpcError as error:
            # The kubelet replaces a projected token before it expires.
            if error.code() in FINAL and options.token.read_text().strip() == token:
                sys.exit(f"refused: {error.details()}")
            print(f"reconnecting: {error.details()}", file=sys.stderr, flush=True)
        time.sleep(random.uniform(0.5, 2))


if __name__ == "__main__":
    main()
