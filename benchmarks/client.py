"""A load client for HTTP and spamd, light enough to share two cores with the server."""

import contextlib
import re
import select
import socket

CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
PATIENCE_SECONDS = 30


def http_request(path, body, keep_alive=False, kind="message/rfc822"):
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
        f"Connection: {'keep-alive' if keep_alive else 'close'}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def spamd_request(mail, command="CHECK", *headers):
    head = [f"{command} SPAMC/1.5", *headers, f"Content-length: {len(mail)}", "", ""]
    return "\r\n".join(head).encode() + mail


def connect(port):
    connection = socket.socket()
    connection.connect(("127.0.0.1", port))
    return connection


def is_whole(reply):
    head, blank, body = reply.partition(b"\r\n\r\n")
    length = CONTENT_LENGTH.search(head)
    return bool(blank and length and len(body) >= int(length[1]))


def exchange(port, requests, connections=8, keep_alive=False):
    """The reply to each request, in order. One that never came is empty."""
    replies, waiting, in_flight = [b""] * len(requests), enumerate(requests), {}
    with select.epoll() as poller:

        def send_next(connection=None):
            if following := next(waiting, None):
                number, request = following
                connection = connection or connect(port)
                if connection.fileno() not in in_flight:
                    poller.register(connection, select.EPOLLIN)
                in_flight[connection.fileno()] = connection, number
                with contextlib.suppress(ConnectionError):
                    connection.sendall(request)
            elif connection:
                close(connection)

        def close(connection):
            in_flight.pop(connection.fileno(), None)
            connection.close()

        # All are opened before any is used, so the server really holds that many at once.
        for connection in [connect(port) for _ in range(connections)]:
            send_next(connection)
        while in_flight and (events := poller.poll(PATIENCE_SECONDS)):
            for descriptor, _ in events:
                connection, number = in_flight[descriptor]
                try:
                    data = connection.recv(65536)
                except ConnectionError:
                    data = b""
                replies[number] += data
                if not data:
                    close(connection)
                    send_next()
                elif keep_alive and is_whole(replies[number]):
                    send_next(connection)
    for connection, _ in in_flight.values():
        connection.close()
    return replies
