"""The application. It derives each answer from a checksum of its request, and says in it who made
it, when and for whom, so that a crossed, cut or wrongly cached one shows."""

import hashlib
import time

# A page with one of these names may be asked for again. Any other name is used once.
CACHE_CONTROL = {
    "public": "public, max-age=1, must-revalidate",
    "lasting": "public, max-age=3600",
    "stale": "public, max-age=1, stale-while-revalidate=5",
    "personal": "max-age=3600, must-revalidate",
    "private": "private, max-age=3600",
}
TYPES = {"events": "text/event-stream", "binary": "application/octet-stream",
         "grpc": "application/grpc"}
GRPC = TYPES["grpc"]


def checksum(method, target, body, identity, variant):
    if CACHE_CONTROL.get(target.rpartition("/")[2], "").startswith("public"):
        identity = None
    method = "GET" if method == "HEAD" else method
    return hashlib.sha256(f"{method} {target} {identity} {variant} ".encode() + body).hexdigest()


def body_for(digest, size):
    return hashlib.shake_128(digest.encode()).hexdigest(size // 2 + 1)[:size].encode()


class Origin:
    """One life of one server. It answers .../SIZE/NAME in the way that X-Kind asks."""

    def __init__(self, name, posts):
        self.name = name
        self.posts = posts  # the tickets of those that any server has seen

    def __call__(self, request):
        if request.path == "/up":
            return request.respond(200)
        kind, ticket = request.headers["X-Kind"], request.headers["X-Ticket"]
        assert kind != "unfinished", "a cut upload looks whole"
        assert kind != "unwelcome", "a request got past its guard"
        if request.method == "POST":
            assert ticket not in self.posts, "a POST was sent twice"
            self.posts.add(ticket)

        if kind == "tunnel":
            return self.tunnel(request)
        if kind == "hang":
            request.wait_closed()
        if kind in ("hang", "die"):
            return request.break_off()
        if kind == "slow":
            time.sleep(0.05)
        return self.answer(request, kind, ticket)

    def tunnel(self, request):
        request.start(101, {"Upgrade": "websocket", "Connection": "Upgrade", "X-Origin": self.name})
        while (data := request.wire.read()) and request.send(data):
            pass
        request.close()

    def answer(self, request, kind, ticket):
        *_, size, name = request.path.split("/")
        digest = checksum(request.method, request.target, request.body,
                          request.headers.get("X-Authenticated-User"), request.headers["X-Variant"])
        headers = {"ETag": f'"{digest}"', "Vary": "X-Variant", "X-Made-For": ticket,
                   "X-Made-At": time.monotonic()}
        if name in CACHE_CONTROL:
            headers["Cache-Control"] = CACHE_CONTROL[name]
        if name != "personal":
            headers["Set-Cookie"] = f"ticket={ticket}"
        if digest in request.headers.get("If-None-Match", ""):
            return request.respond(304, headers=headers)

        if request.method == "HEAD" and kind == "cut":
            kind = "sized"  # it has no body to cut, and its headers may refresh a stored answer
        is_grpc = request.headers.get("Content-Type") == GRPC
        headers |= {"X-Sum": digest, "X-Kind": kind, "X-Origin": self.name,
                    "Content-Type": GRPC if is_grpc else TYPES.get(kind, "text/plain")}
        body = body_for(digest, int(size))
        if request.method == "HEAD" or kind in ("sized", "binary", "slow") and not is_grpc:
            return request.respond(200, body, headers)
        request.start(200, headers)
        for start in range(0, len(body), 50_000):
            request.write(body[start:start + 50_000])
        if kind == "cut":
            return request.break_off()
        return request.end({"grpc-status": 0} if is_grpc else {"X-Sum": digest})
