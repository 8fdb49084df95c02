"""One end of a link between network namespaces: relay.py server|client PORT SOCKET.

A client's end listens on its own loopback, and passes each connection through the Unix socket to the
server's end. Suspending an end cuts the link as a dead router does: nothing is refused, and nothing arrives.
"""

import asyncio
import sys
from contextlib import closing, suppress


async def pipe(reader, writer):
    with suppress(OSError), closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def relay(side, port, path):
    async def connected(reader, writer):
        onward = (
            asyncio.open_connection("127.0.0.1", port)
            if side == "server"
            else asyncio.open_unix_connection(path)
        )
        with suppress(OSError), closing(writer):
            far_reader, far_writer = await onward
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    if side == "server":
        listener = await asyncio.start_unix_server(connected, path)
    else:
        listener = await asyncio.start_server(connected, "127.0.0.1", port)
    await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(relay(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
