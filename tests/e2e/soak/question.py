"""One request, and what makes its answer right."""

import gzip
import time
import uuid
from dataclasses import dataclass, field

import brotli
import zstandard

from .origin import CACHE_CONTROL, GRPC, body_for, checksum
from .site import Route

# What dying servers, short deadlines and small pools may cost any request.
FAILURES = {"upstream_refused", "upstream_closed", "upstream_tls", "queue_full", "overloaded",
            "connect_timeout", "deadline_in_queue", "deadline_upstream"}
LIKELY_REASONS = {401: "unauthorized", 403: "forbidden", 429: "rate_limited",
                  502: "upstream_closed", 503: "overloaded", 504: "deadline_upstream"}
DECODERS = {None: bytes, "gzip": gzip.decompress, "br": brotli.decompress,
            "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data)}


@dataclass
class Question:
    route: Route
    size: int
    kind: str = "sized"
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    method: str = "GET"
    body: bytes = field(default=b"", repr=False)
    variant: str = "stable"
    identity: str = None
    headers: dict = field(default_factory=dict)
    refusal: str = None  # the reason that it must get
    ticket: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def target(self):
        return f"{self.route.prefix}/{self.size}/{self.name}"

    def ask(self, client, stream=False):
        self.asked_at = time.monotonic()
        headers = {"Host": "localhost", "X-Kind": "unwelcome" if self.refusal else self.kind,
                   "X-Ticket": self.ticket, "X-Variant": self.variant, **self.headers}
        self.call = client.start(self.method, self.target, headers, self.body or None, stream)
        return self.call

    def judge(self, dead):
        """Reads the answer, and gives a word for it. `dead` names the origins that were killed."""
        self.response = self.call.response()
        try:
            return self.judge_response(self.response, dead)
        except Exception as fault:
            raise AssertionError(f"{self}\ngot {self.response}") from fault

    def judge_response(self, response, dead):
        if "grpc-status" in response.headers:
            return self.judge_refusal(response.headers["grpc-message"].partition(":")[0])
        if response.status not in (200, 206):
            if self.method == "HEAD" or "X-User" in response.headers:  # no body gives a reason
                return self.judge_refusal(LIKELY_REASONS[response.status])
            assert response.json()["request_id"] == response.headers["X-Request-Id"]
            return self.judge_refusal(response.reason)

        assert not self.refusal, "a guard let it through"
        digest = checksum(self.method, self.route.upstream_target(self.target, self.variant),
                          self.body, self.identity, self.variant)
        assert response.headers["X-Sum"] == digest, "another request's answer"
        self.judge_reuse(response.headers)
        return self.judge_body(response, digest, dead)

    def judge_refusal(self, reason):
        if reason == "rate_limited":
            assert self.route.guard == "limited"
        elif reason == "grpc_via_proxy":
            assert self.route.way == "socks" and self.headers["Content-Type"] == GRPC
        elif self.refusal:
            assert reason == self.refusal or self.route.guard == "forward" and reason in FAILURES
        else:
            assert reason in FAILURES
        return reason

    def judge_reuse(self, headers):
        cookies = [each for each in headers.all("Set-Cookie") if each.startswith("ticket=")]
        assert cookies in ([], [f"ticket={self.ticket}"]), "another's cookie"
        if headers["X-Made-For"] == self.ticket:
            return
        assert self.route.caches and self.name in CACHE_CONTROL.keys() - {"private"}, \
            "an answer that was not to be stored"
        if self.name == "public":  # fresh for a second, and ages count in whole ones
            assert self.asked_at - float(headers["X-Made-At"]) < 2, "a stale answer"

    def judge_body(self, response, digest, dead):
        headers, expected = response.headers, body_for(digest, self.size)
        if self.method == "HEAD":
            return "whole"
        if response.status == 206:
            assert headers["Content-Range"] == f"bytes 10-99/{self.size}"
            expected = expected[10:100]
        is_grpc = headers["Content-Type"] == GRPC
        coding = headers.get("Content-Encoding")

        if not response.whole or is_grpc and response.trailers["grpc-status"] != "0":
            assert headers["X-Kind"] == "cut" or headers["X-Origin"] in dead, \
                "it was cut, though its server sent it whole"
            assert coding or expected.startswith(response.body), "a corrupt answer"
            return "cut"
        assert headers["X-Kind"] != "cut", "a cut answer that looks whole"
        is_right = DECODERS[coding](response.body) == expected
        assert is_right, "a corrupt answer"
        assert response.trailers.get("X-Sum", digest) == digest, "another's trailer"
        return "whole"
