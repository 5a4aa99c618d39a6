"""The load generators, wrk and h2load, and what is read from their reports."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

SMALL = "/books/1"


@dataclass(frozen=True)
class Outcome:
    served: int
    refused: int  # answered with an error status
    lost: int  # cut off, or never answered
    median_micros: float = 0


class Load(Protocol):
    def run(self, port: int, seconds: int, prefix: Sequence[str]) -> Outcome:
        """`prefix` goes before the command, as `taskset` does."""


def output_of(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def total(pattern: str, text: str) -> int:
    """The sum of a pattern's groups, or 0 if the report has no such line."""
    found = re.search(pattern, text)
    return sum(map(int, found.groups())) if found else 0


@dataclass(frozen=True)
class Wrk:
    connections: int
    path: str = SMALL
    script: str = ""  # in Lua

    def run(self, port: int, seconds: int, prefix: Sequence[str]) -> Outcome:
        with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
            print(self.script, file=script)
            print("function done(_, latency) print('median ' .. latency:percentile(50)) end",
                  file=script, flush=True)
            report = output_of(*prefix, "wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s",
                               "-s", script.name, f"http://127.0.0.1:{port}{self.path}")
        refused = total(r"3xx responses: (\d+)", report)
        return Outcome(total(r"(\d+) requests in", report) - refused, refused,
                       total(r"connect (\d+), read (\d+), write (\d+), timeout (\d+)", report),
                       total(r"median (\d+)", report))


@dataclass(frozen=True)
class H2load:
    connections: int
    streams: int
    path: str = SMALL
    options: tuple[str, ...] = ()
    scheme: str = "https"

    def run(self, port: int, seconds: int, prefix: Sequence[str]) -> Outcome:
        report = output_of(*prefix, "h2load", f"-c{self.connections}", f"-m{self.streams}",
                           f"-D{seconds}", "--tls13-ciphers=TLS_AES_128_GCM_SHA256", *self.options,
                           f"--connect-to=127.0.0.1:{port}",
                           f"{self.scheme}://localhost{self.path}")
        if "Application protocol: h2" not in report:
            raise SystemExit(f"HTTP/2 was not negotiated:\n{report}")
        return Outcome(total(r"(\d+) 2xx", report), total(r"(\d+) 4xx, (\d+) 5xx", report),
                       total(r"(\d+) errored", report))
