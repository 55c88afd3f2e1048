"""Leads a connection between two ends on another host through this one, to capture it."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .process import DEFAULT_TIMEOUT


@contextmanager
def relay(local_ip: str, responder: tuple[str, int], hold: float = 0) -> Iterator[int]:
    """Yields the port for one initiator. What follows its Request is held for `hold` seconds."""
    with socket.create_server((local_ip, 0)) as listener:
        listener.settimeout(DEFAULT_TIMEOUT)
        threading.Thread(target=_serve, args=(listener, responder, hold), daemon=True).start()
        yield listener.getsockname()[1]


def _serve(listener: socket.socket, responder: tuple[str, int], hold: float) -> None:
    # The ends report what goes wrong.
    with (
        suppress(OSError),
        listener.accept()[0] as near,
        socket.create_connection(responder) as far,
    ):
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.settimeout(DEFAULT_TIMEOUT)
        back = threading.Thread(target=_copy, args=(far, near, 0), daemon=True)
        back.start()
        _copy(near, far, hold)
        back.join()


def _copy(source: socket.socket, sink: socket.socket, hold: float) -> None:
    with suppress(OSError):
        sink.sendall(source.recv(65536))
        while data := source.recv(65536):
            time.sleep(hold)
            hold = 0
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
