"""A TCP proxy between loopback ports, which simulates a slow link or a failover."""

import contextlib
import socket
import socketserver
import threading
import time

_BUFFER_BYTES = 1 << 16


class TcpProxy(socketserver.ThreadingTCPServer):
    """Forwards each new connection to the current `target_port`, at up to `bytes_per_second` in each direction."""

    daemon_threads = True

    def __init__(self, target_port, bytes_per_second=float("inf")):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.target_port, self._bytes_per_second = self.server_address[1], target_port, bytes_per_second
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target_port)) as target:
            threading.Thread(target=self._forward, args=(target, request), daemon=True).start()
            self._forward(request, target)

    def _forward(self, source, destination):
        with contextlib.suppress(OSError):
            while data := source.recv(_BUFFER_BYTES):
                destination.sendall(data)
                time.sleep(len(data) / self._bytes_per_second)
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
