"""Captures of the API's gate on siw with its defaults, which has no gate of its own.

Both ends are `greet` in the guest: the responder posts a Send at once, and the initiator none.
"""

from collections.abc import Iterator

from harness import (
    GUEST_IP,
    HOST_IP,
    Case,
    Guest,
    Siw,
    expect,
    listening_address,
    test_program,
    wire,
)
from harness.relay import relay

SIW_DEFAULTS = wire.Startup(revision=2, crc=False, peer_to_peer=False)
# Several times as long as a responder waits for a hidden Write, which it cannot see.
HOLD = 1.5


def cases() -> Iterator[Case]:
    yield Case("hidden-write", hidden_write, Siw.DEFAULT)
    yield Case("hidden-send", hidden_send, Siw.DEFAULT)


def hidden_write() -> None:
    opening, _ = greet([], hold=0)
    expect(opening.opcode == wire.WRITE, f"the initiator opens with {opening}")


def hidden_send() -> None:
    opening, greeting = greet(["IWARP_RTR=send"], HOLD)
    expect(opening.opcode == wire.SEND, f"the initiator opens with {opening}")
    expect(opening.packet < greeting.packet, "the responder spoke before the hidden Send came")


def greet(settings: list[str], hold: float) -> tuple[wire.Fpdu, wire.Fpdu]:
    """The first FPDU of each end, as seen on the responder's side of the relay."""
    guest, program = Guest(), ["env", *settings, test_program("greet")]
    port = guest.unused_port()
    with (
        wire.record(port) as (initiator, responder),
        guest.spawn(*program, "listen", "siw0", f"{GUEST_IP}:{port}") as server,
        relay(HOST_IP, (GUEST_IP, port), hold) as relay_port,
    ):
        listening_address(server)
        guest.run(*program, "connect", "siw0", f"{HOST_IP}:{relay_port}")
        server.finish()
    startups = [initiator.startup(), responder.startup()]
    expect(startups == [SIW_DEFAULTS] * 2, f"not siw's defaults: {startups}")
    hidden, posted = list(initiator.fpdus()), list(responder.fpdus())
    expect(hidden and not any(fpdu.payload for fpdu in hidden), f"the initiator sent {hidden}")
    expect([fpdu.opcode for fpdu in posted] == [wire.SEND], f"the responder sent {posted}")
    return hidden[0], posted[0]
