"""Sending a Wake-on-LAN packet, from the gateway or from a host."""

import re
import socket

from opsgate import Failed, Machine, MissingProgram
from opsgate_homelab.settings import Wake

# Each takes the packet in hex, an address and a port. No shell can ask for the right to broadcast.
_SENDERS = {
    "python3": (
        "-c",
        "import socket, sys; s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); "
        "s.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1); "
        "s.sendto(bytes.fromhex(sys.argv[1]), (sys.argv[2], int(sys.argv[3])))",
    ),
    "perl": (
        "-e",
        "use Socket; socket(S, PF_INET, SOCK_DGRAM, 0); setsockopt(S, SOL_SOCKET, SO_BROADCAST, 1); "
        'send(S, pack("H*", $ARGV[0]), 0, sockaddr_in($ARGV[2], inet_aton($ARGV[1]))) or die "$!\\n"',
    ),
}
_FIND_SENDER = 'for name do command -v "$name" >/dev/null && echo "$name" && break; done; :'


def magic_packet(mac: str) -> bytes:
    return b"\xff" * 6 + bytes.fromhex(re.sub("[:-]", "", mac)) * 16


def send_from_gateway(wake: Wake) -> None:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sender.sendto(magic_packet(wake.mac), (str(wake.address), wake.port))
    except OSError as error:
        hint = "The user can set `wake.via` on that host to one in its network."
        raise Failed(f"The gateway cannot send to {wake.address}: {error.strerror}.", hint) from error


async def send_command(via: Machine, wake: Wake) -> list[str]:
    """The argv that sends the packet from that host."""
    program = (await via.shell(_FIND_SENDER, *_SENDERS, repeatable=True)).text.strip()
    if program not in _SENDERS:
        hint = "The user can install one there, or name another host in `wake.via`."
        raise MissingProgram(f"{via.name} has neither python3 nor perl to send a wake packet with.", hint)
    return [program, *_SENDERS[program], magic_packet(wake.mac).hex(), str(wake.address), str(wake.port)]
