"""Forward authentication with the real oauth2-proxy, in front of a scripted OpenID provider."""

import base64
import contextlib
import http.client
import http.cookies
import json
import os
import shutil
import subprocess
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from harness import PATIENCE, one_route, wait_until
from harness.programs import run

pytestmark = pytest.mark.extended


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Provider:
    """Logs alice in without asking. As real ones do, it honours each refresh token once."""

    def __init__(self, folder):
        self.key = folder / "provider.pem"
        run("openssl", "genrsa", "-out", self.key, "2048")
        modulus = run("openssl", "rsa", "-in", self.key, "-noout", "-modulus").stdout
        self.jwk = {"kty": "RSA", "alg": "RS256", "kid": "1", "e": "AQAB",
                    "n": base64url(bytes.fromhex(modulus.partition("=")[2]))}
        self.issued = self.replays = 0

    def id_token(self, issuer):
        claims = {"iss": issuer, "aud": "linkd", "sub": "alice", "email": "alice@example.com",
                  "exp": int(time.time()) + 3600}
        text = ".".join(base64url(json.dumps(part).encode())
                        for part in ({"alg": "RS256", "kid": "1"}, claims))
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.key],
                                            input=text.encode())
        return f"{text}.{base64url(signature)}"

    def grant(self, form, issuer):
        if form["grant_type"] == "refresh_token" and form["refresh_token"] != str(self.issued):
            self.replays += 1
            return 400, {"error": "invalid_grant"}
        self.issued += 1
        return 200, {"access_token": "unused", "token_type": "Bearer", "expires_in": 3600,
                     "refresh_token": str(self.issued), "id_token": self.id_token(issuer)}

    def __call__(self, request):
        issuer = f"http://{request.headers['Host']}"
        if request.path == "/authorize":
            query = dict(parse_qsl(urlsplit(request.target).query))
            back = urlencode({"code": "granted", "state": query["state"]})
            request.respond(302, "", {"Location": f"{query['redirect_uri']}?{back}"})
            return
        if request.path == "/token":
            status, document = self.grant(dict(parse_qsl(request.body.decode())), issuer)
        elif request.path == "/keys":
            status, document = 200, {"keys": [self.jwk]}
        else:
            status, document = 200, {
                "issuer": issuer, "authorization_endpoint": f"{issuer}/authorize",
                "token_endpoint": f"{issuer}/token", "jwks_uri": f"{issuer}/keys",
                "id_token_signing_alg_values_supported": ["RS256"]}
        request.respond(status, json.dumps(document), {"Content-Type": "application/json"})


class Browser:
    """Keeps cookies and follows redirects, among the hosts that it is given."""

    def __init__(self, *hosts):
        self.hosts = hosts
        self.cookies = http.cookies.SimpleCookie()

    def visit(self, url):
        host = urlsplit(url).netloc
        for _ in range(10):
            parts = urlsplit(url)
            host = parts.netloc or host
            assert host in self.hosts, url
            cookie = "; ".join(f"{name}={each.value}" for name, each in self.cookies.items())
            with contextlib.closing(http.client.HTTPConnection(host, timeout=PATIENCE)) as client:
                client.request("GET", f"{parts.path}?{parts.query}",
                               headers={"Accept": "text/html", "Cookie": cookie})
                response = client.getresponse()
                for line in response.headers.get_all("Set-Cookie", []):
                    self.cookies.load(line)
                if response.status != 302:
                    return response.status, response.read().decode()
                url = response.headers["Location"]
        pytest.fail("too many redirects")


@pytest.fixture
def sso(upstream, free_port, tmp_path):
    """Gives oauth2-proxy's address, its provider, and the provider's address."""
    if not shutil.which("oauth2-proxy"):
        pytest.skip("oauth2-proxy is not on PATH")
    provider = Provider(tmp_path)
    issuer, address = upstream(provider), f"127.0.0.1:{free_port()}"
    with open(tmp_path / "oauth2-proxy.log", "w") as log, subprocess.Popen(
            ["oauth2-proxy", f"--http-address={address}", "--provider=oidc",
             f"--oidc-issuer-url={issuer.url}", "--client-id=linkd", "--client-secret=secret",
             f"--cookie-secret={'s' * 32}", "--cookie-secure=false", "--cookie-refresh=1s",
             "--email-domain=*", "--reverse-proxy", "--set-xauthrequest",
             "--upstream=static://202"], env={"PATH": os.environ["PATH"]},
            stdout=log, stderr=log) as process:
        try:
            yield address, provider, issuer.address
        finally:
            process.kill()


def test_a_user_logs_in_and_stays_so_as_the_session_is_renewed(gateway, upstream, sso):
    address, provider, issuer = sso
    app = upstream(lambda request: request.respond(
        200, f"{request.headers['X-Authenticated-User']} at {request.target}"))
    config = one_route(app, route={"auth": {"forward": {
        "upstream": "sso", "path": "/oauth2/auth", "identity_from": "X-Auth-Request-Email",
        "login_url": "/oauth2/start?rd={path}"}}})
    config["upstreams"]["sso"] = {"servers": f"http://{address}"}
    config["routes"].append({"path": "/oauth2/*", "upstream": "sso"})
    gw = gateway(config=config)
    wait_until(lambda: gw.get("/").status == 401, "oauth2-proxy")

    browser, page = Browser(gw.address, issuer), "/books?a=1&b=2"

    def is_renewed_twice():
        assert browser.visit(gw.url + page) == (200, f"alice@example.com at {page}")
        return provider.issued >= 3

    wait_until(is_renewed_twice, "two renewals")
    assert provider.replays == 0
