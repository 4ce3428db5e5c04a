"""Carries a connection's bytes in WebSocket frames, for a URL that begins with ws:// or wss://. It does no I/O."""

from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import OPEN
from websockets.uri import parse_uri


class WebSocket:
    def __init__(self, url: str) -> None:
        self._protocol = ClientProtocol(parse_uri(url), max_size=None)
        self._protocol.send_request(self._protocol.connect())

    def outgoing(self) -> bytes:
        """Return what is to be sent unasked: the request that opens it, and answers to the server's frames."""
        return b"".join(self._protocol.data_to_send())

    def wrap(self, data: bytes) -> bytes:
        if self._protocol.state is OPEN:
            self._protocol.send_binary(data)
        return self.outgoing()

    def unwrap(self, data: bytes) -> bytes:
        self._protocol.receive_data(data)
        if failure := self._protocol.handshake_exc or self._protocol.parser_exc:
            raise ValueError(failure)
        frames = (event for event in self._protocol.events_received() if isinstance(event, Frame))
        return b"".join(frame.data for frame in frames if frame.opcode in DATA_OPCODES)
