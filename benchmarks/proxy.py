"""A loopback proxy that counts HTTP requests, and can hold each one back as the way to a distant S3 would.

It prints its own port, and when its input is closed, its counts as JSON.
"""

import asyncio
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

HOST = "127.0.0.1"
_REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1")


@contextmanager
def counting_proxy(server_port: int, delay_seconds: float = 0) -> Iterator[tuple[int, Counter[str]]]:
    """Yields the proxy's port, and counts that are filled in at the end: requests, upload_parts and bytes_sent."""
    counts, command = Counter[str](), [sys.executable, __file__, str(server_port), str(delay_seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        yield int(proxy.stdout.readline()), counts
        counts.update(json.loads(proxy.communicate()[0]))


class _Proxy:
    def __init__(self, server_port: int, delay_seconds: float) -> None:
        self.server_port, self.delay_seconds, self.counts = server_port, delay_seconds, Counter[str]()

    async def serve(self) -> None:
        listener = await asyncio.start_server(self._connect, HOST, 0)
        print(listener.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)
        print(json.dumps(self.counts), flush=True)

    async def _connect(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(HOST, self.server_port)

        async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            while data := await source.read(1 << 16):
                if source is from_client:
                    self.counts["bytes_sent"] += len(data)
                    # A client waits for each answer, so a request starts what is read next.
                    if request := _REQUEST_LINE.match(data):
                        self.counts.update(requests=1, upload_parts=b"partNumber=" in request[0])
                        await asyncio.sleep(self.delay_seconds)
                sink.write(data)
                await sink.drain()
            sink.close()

        await asyncio.gather(relay(from_client, to_server), relay(from_server, to_client), return_exceptions=True)


if __name__ == "__main__":
    asyncio.run(_Proxy(int(sys.argv[1]), float(sys.argv[2])).serve())
