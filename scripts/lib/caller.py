"""A client that keeps its connections alive."""

import asyncio
import contextlib
from dataclasses import dataclass, field


@dataclass
class Caller:
    """The connections from one address to one gateway."""

    source: str
    port: int
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = field(default_factory=list)

    async def get(self, path: str) -> int:
        while self.idle and self.idle[-1][0].at_eof():
            self.idle.pop()[1].close()
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection(
            "127.0.0.1", self.port, local_addr=(self.source, 0))
        with contextlib.ExitStack() as hang_up:
            hang_up.callback(writer.close)
            writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
            headers = dict(line.split(": ", 1) for line in lines if line)
            await reader.readexactly(int(headers.get("content-length", 0)))
            if headers.get("connection") != "close":
                hang_up.pop_all()
                self.idle.append((reader, writer))
        return int(start.split()[1])

    def close(self) -> None:
        while self.idle:
            self.idle.pop()[1].close()
