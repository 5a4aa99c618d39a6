"""What stands around linkd: the application's servers, and those who vouch for users."""

import base64
import hashlib
import itertools
import json
import threading
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from harness.programs import run

from .origin import Origin

USERS = ["alice", "bob"]
STRANGER = "mallory"


class Servers:
    """Three in cleartext, and a last one over TLS."""

    def __init__(self, upstream, certificate):
        self.upstream, self.certificate = upstream, certificate
        self.lives, self.dead, self.posts = itertools.count(), set(), set()
        self.all = [self.start(index) for index in range(4)]
        self.urls = [server.url for server in self.all]

    def start(self, index, **options):
        return self.upstream(Origin(str(next(self.lives)), self.posts), **options,
                             tls=self.certificate if index == 3 else None)

    def restart(self, index, pause):
        server = self.all[index]
        self.dead.add(server.handler.name)
        server.stop()
        server.requests.clear()
        time.sleep(pause)
        self.all[index] = self.start(index, port=server.port)

    def hang(self, index, pause):
        server, recovered = self.all[index], threading.Event()
        origin = server.handler
        server.handler = lambda request: recovered.wait() and origin(request)
        time.sleep(pause)
        server.handler = origin
        recovered.set()


class Accounts:
    """`auth` has a route's settings for each kind, and `credentials[kind][user]` the headers."""

    def __init__(self, upstream, folder):
        self.key = rsa.generate_private_key(65537, 2048)
        self.server = upstream(self.serve)
        (folder / "keys").write_text("".join(
            f"{user} {hashlib.sha256(f'key-{user}'.encode()).hexdigest()}\n" for user in USERS))
        (folder / "htpasswd").write_text("".join(
            run("htpasswd", "-nbB", user, "secret").stdout for user in USERS))
        self.auth = {
            "api_keys": folder / "keys",
            "basic": folder / "htpasswd",
            "jwt": {"jwks": f"{self.server.url}/jwks", "refresh": "1s"},
            "forward": {"upstream": "accounts", "identity_from": "X-User"},
        }
        self.credentials = {kind: {user: self.headers(kind, user) for user in [*USERS, STRANGER]}
                            for kind in self.auth}

    def headers(self, kind, user):
        if kind == "jwt":
            claims = {"sub": user, "exp": time.time() + (1e7 if user in USERS else -1e7)}
            return {"Authorization": f"Bearer {jwt.encode(claims, self.key, 'RS256')}"}
        login = base64.b64encode(f"{user}:secret".encode()).decode()
        return {"api_keys": {"X-API-Key": f"key-{user}"}, "forward": {"Cookie": f"user={user}"},
                "basic": {"Authorization": f"Basic {login}"}}[kind]

    def serve(self, request):
        if request.path == "/jwks":
            key = json.loads(jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key()))
            return request.respond(200, json.dumps({"keys": [key]}))
        user = request.headers["Cookie"].removeprefix("user=")
        return request.respond(200 if user in USERS else 401, headers={"X-User": user})
