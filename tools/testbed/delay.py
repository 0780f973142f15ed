"""Pass frames between two TAP devices, each after a delay. Many kernels lack tc's netem.

It makes the devices, prints a line, and runs until its standard input closes.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

_TUNSETIFF = 0x400454CA
_TAP_WITHOUT_HEADER = 0x1002
_ARP = b"\x08\x06"


def tap(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH", name.encode(), _TAP_WITHOUT_HEADER))
    return descriptor


def main(one_name, other_name, seconds):
    one = tap(one_name)
    other = tap(other_name)
    across = {one: other, other: one}
    on_the_way = deque()
    print(flush=True)
    while True:
        timeout = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        for source in select.select([sys.stdin, one, other], [], [], timeout)[0]:
            if source is sys.stdin:
                return
            frame = os.read(source, 65536)
            if frame[12:14] == _ARP:  # On a real link, only the first hop would be asked.
                send(across[source], frame)
            else:
                on_the_way.append((time.monotonic() + float(seconds), across[source], frame))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            send(*on_the_way.popleft()[1:])


def send(device, frame):
    with suppress(OSError):  # It isn't up yet.
        os.write(device, frame)


if __name__ == "__main__":
    main(*sys.argv[1:])
