"""A loopback proxy that holds each HTTP request back, as the way to a distant S3 would.

It prints its own port, and when its input is closed, the number of requests that it has passed on.
"""

import asyncio
import sys

HOST = "127.0.0.1"


class SlowProxy:
    def __init__(self, server_port: int, delay_seconds: float) -> None:
        self.server_port, self.delay_seconds, self.requests = server_port, delay_seconds, 0

    async def serve(self) -> None:
        listener = await asyncio.start_server(self._connect, HOST, 0)
        print(listener.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)
        print(self.requests, flush=True)

    async def _connect(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(HOST, self.server_port)
        # A request begins whenever the client speaks after the server has.
        server_spoke_last = True

        async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal server_spoke_last
            while data := await source.read(1 << 16):
                if server_spoke_last and source is from_client:
                    self.requests += 1
                    await asyncio.sleep(self.delay_seconds)
                server_spoke_last = source is from_server
                sink.write(data)
                await sink.drain()
            sink.close()

        await asyncio.gather(relay(from_client, to_server), relay(from_server, to_client), return_exceptions=True)


if __name__ == "__main__":
    asyncio.run(SlowProxy(int(sys.argv[1]), float(sys.argv[2])).serve())
