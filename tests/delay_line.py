"""A network that delays each packet, for test hosts: `delay_line.py SECONDS ADDRESS=PID=CORES...`.

Not every kernel has netem. This gives the network namespace of each process a tunnel named eth0, and copies packets
between those. The copying takes about as long as TCP itself. So each host's packets have a relay of their own, on that
host's cores, and to the hosts it is a slower network stack. One relay for all would slow only the host that it ran on.
"""

import ctypes
import fcntl
import os
import select
import socket
import struct
import sys
import time
from collections import deque
from contextlib import suppress

_CLONE_NEWNET, _TUNSETIFF, _TUNSETOFFLOAD = 0x40000000, 0x400454CA, 0x400454D0
_IFF_TUN, _IFF_NO_PI, _IFF_VNET_HDR, _TUN_F_CSUM, _TUN_F_TSO4 = 0x1, 0x1000, 0x4000, 0x1, 0x2
# A virtio header goes before each packet. It spares both ends the checksums, as a network card would.
_HEADER_BYTES = 10
_DESTINATION = slice(_HEADER_BYTES + 16, _HEADER_BYTES + 20)


def tunnel_in(pid: str) -> int:
    with open(f"/proc/{pid}/ns/net") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns failed")
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, _TUNSETIFF, struct.pack("16sH22x", b"eth0", _IFF_TUN | _IFF_NO_PI | _IFF_VNET_HDR))
    fcntl.ioctl(tunnel, _TUNSETOFFLOAD, _TUN_F_CSUM | _TUN_F_TSO4)
    return tunnel


def relay(delay: float, own: int, tunnels: dict[bytes, int]) -> None:
    """Until standard input ends."""
    packets: deque[tuple[float, bytes]] = deque()
    while True:
        patience = max(packets[0][0] - time.monotonic(), 0) if packets else None
        for source in select.select([0, own], [], [], patience)[0]:
            if source == 0:
                return
            packets.append((time.monotonic() + delay, os.read(own, _HEADER_BYTES + 2**16)))
        while packets and packets[0][0] <= time.monotonic():
            packet = packets.popleft()[1]
            # It is for nobody, or for a host that is down.
            with suppress(KeyError, OSError):
                os.write(tunnels[packet[_DESTINATION]], packet)


if __name__ == "__main__":
    ends = [word.split("=") for word in sys.argv[2:]]
    made = {socket.inet_aton(address): tunnel_in(pid) for address, pid, _ in ends}
    # Ranks spin on every core, and a packet must not wait for their turn to end.
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    for (_, _, cores), tunnel in zip(ends, made.values(), strict=True):
        if not os.fork():
            os.sched_setaffinity(0, map(int, cores.split(",")))
            relay(float(sys.argv[1]), tunnel, made)
            sys.exit()
    print(flush=True)
    for _ in ends:
        os.wait()
