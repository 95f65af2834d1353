import socket
import time

import pytest

from tpgsr.service.worker.channel import Channel


@pytest.fixture
def channels():
    first, second = socket.socketpair()
    with first, second:
        yield Channel(first), Channel(second)


def test_channel_send_and_receive_time_out_if_peer_is_stuck(channels):
    sender, receiver = channels
    with pytest.raises(TimeoutError):
        sender.send({"packed_requests": bytes(8 << 20)}, time.monotonic() + 0.05)
    with pytest.raises(TimeoutError):  # Half of the message has arrived.
        receiver.receive(time.monotonic() + 0.05)


def test_channel_detects_closed_peer(channels):
    sender, receiver = channels
    sender.send({"error": "crashed"})
    assert (receiver.receive(), receiver.is_closed()) == ({"error": "crashed"}, False)
    sender.close()
    assert receiver.is_closed()
    with pytest.raises(ConnectionError):
        receiver.receive()
