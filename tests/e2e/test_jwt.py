"""JSON Web Tokens, signed by PyJWT."""

import base64
import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from harness import Gate, one_route, wait_until

SECRET = b"s" * 64
CLAIMS = {"sub": "alice", "iss": "https://id.test", "aud": "api", "exp": time.time() + 86400}
RULES = {"issuer": "https://id.test", "audience": ["api", "legacy"]}


def encode(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def public(key, **members):
    if isinstance(key, bytes):
        return {"kty": "oct", "k": encode(key), **members}
    if isinstance(key, rsa.RSAPrivateKey):
        return {**json.loads(jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key())), **members}
    point, size = key.public_key().public_numbers(), (key.key_size + 7) // 8
    return {"kty": "EC", "crv": f"P-{key.key_size}", "x": encode(point.x.to_bytes(size, "big")),
            "y": encode(point.y.to_bytes(size, "big")), **members}


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def token(key, algorithm="ES256", header=None, **changes):
    claims = {name: value for name, value in {**CLAIMS, **changes}.items() if value is not None}
    return jwt.encode(claims, key, algorithm, header)


def ask(gw, text, path="/"):
    return gw.get(path, {"Authorization": f"Bearer {text}"})


def start_waiting(gw, text, path="/"):
    """The gateway has one loop, so it has read this request by the time that it answers a later."""
    call = gw.start("POST", path, {"Authorization": f"Bearer {text}"}, "body")
    assert gw.get("/healthz").status == 200
    return call


@pytest.fixture(scope="module")
def rsa_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture
def jwks(tmp_path):
    def write(*keys):
        (tmp_path / "jwks.json").write_text(json.dumps({"keys": keys}))
        return tmp_path / "jwks.json"
    return write


def guarded(source, **settings):
    return {"auth": {"jwt": {"jwks": source, **RULES, **settings}}}


class Issuer:
    """An upstream's handler that publishes keys, or fails while it has None."""

    def __init__(self, keys):
        self.keys = keys

    def __call__(self, request):
        request.respond(500 if self.keys is None else 200, json.dumps({"keys": self.keys}))


def test_every_algorithm_works(gateway, upstream, jwks, rsa_key):
    curves = {"ES256": ec.SECP256R1(), "ES384": ec.SECP384R1(), "ES512": ec.SECP521R1()}
    keys = {name: ec.generate_private_key(curve) for name, curve in curves.items()}
    for bits in 256, 384, 512:
        keys |= {f"RS{bits}": rsa_key, f"PS{bits}": rsa_key, f"HS{bits}": SECRET}
    file = jwks({"kty": "OKP", "crv": "Ed25519", "x": encode(bytes(32))},
                *(public(key, kid=name) for name, key in keys.items()))
    gw = gateway(upstream(), route=guarded(file))
    for name, key in keys.items():
        assert ask(gw, token(key, name, {"kid": name})).status == 200, name
        assert ask(gw, token(key, name)).status == 200, name
    assert "key 1 is not a valid RSA, EC or oct key" in gw.stderr()


def test_forged_tokens_are_refused(gateway, upstream, jwks, rsa_key):
    app = upstream()
    other = new_key()
    gw = gateway(app, route=guarded(jwks(public(rsa_key, kid="a", alg="RS256"),
                                         public(other, kid="enc", use="enc"))))
    good = token(rsa_key, "RS256")
    assert ask(gw, good).status == 200
    head, body, signature = good.split(".")
    pem = rsa_key.public_key().public_bytes(serialization.Encoding.PEM,
                                            serialization.PublicFormat.SubjectPublicKeyInfo)
    confused = f"{encode({'alg': 'HS256', 'kid': 'a'})}.{body}"

    for forged in [
        *(f"{encode({'alg': name})}.{body}." for name in ("none", "None", "RS256", 7)),
        f"{encode({'alg': 'none'})}.{body}.{signature}",
        f"{confused}.{encode(hmac.digest(pem, confused.encode(), 'sha256'))}",
        f"{head}.{encode({**CLAIMS, 'sub': 'root'})}.{signature}",
        f"{head}.{body}.{signature[:-4]}", f"{head}.{body}", f"{encode([])}.{body}.{signature}",
        token(rsa_key, "PS256"), token(rsa_key, "RS256", {"kid": "b"}),
        token(rsa_key, "RS256", {"crit": ["x"]}), token(other, header={"kid": "enc"}),
        token(other, header={"jwk": public(other)}), "..", "x",
        f"A===.{body}.{signature}", f"{head}.A=.{signature}", f"{head}.{body}.AAAAA=A=",
        f"{head}.{body}.{signature}.", f"{encode(b'[' * 5000)}.{body}.{signature}",
    ]:
        refused = ask(gw, forged)
        assert (refused.status, refused.reason) == (401, "unauthorized"), forged
        assert 'error="invalid_token"' in refused.headers["WWW-Authenticate"]
    assert gw.get("/").headers["WWW-Authenticate"] == "Bearer"
    assert len(app.requests) == 1


def test_a_signature_of_another_size_is_refused(gateway, upstream, jwks, rsa_key):
    keys = {"HS512": SECRET, "ES256": new_key(), "RS256": rsa_key, "PS256": rsa_key}
    gw = gateway(upstream(), route=guarded(jwks(*map(public, keys.values()))))
    for algorithm, key in keys.items():
        signed, _, text = token(key, algorithm).rpartition(".")
        good = base64.urlsafe_b64decode(text + "==")
        half = len(good) // 2
        for signature in good[:1], good[:half], good[:-1], b"\0%b\0%b" % (good[:half], good[half:]):
            assert ask(gw, f"{signed}.{encode(signature)}").status == 401, algorithm
        assert ask(gw, f"{signed}.{text}").status == 200


def test_claims_are_checked(gateway, upstream, jwks):
    key, now = new_key(), time.time()
    file = jwks(public(key))
    config = one_route(upstream(), route=guarded(file))
    config["routes"].append({"path": "/bare", "upstream": "app", "auth": {"jwt": file}})
    gw = gateway(config=config)

    for changes in [{"aud": ["other", "legacy"]}, {"nbf": now}, {"sub": None}]:
        assert ask(gw, token(key, **changes)).status == 200
    for changes, objection in [
        ({"exp": now - 1}, "expired"), ({"exp": "never"}, "malformed"),
        ({"nbf": now + 600}, "not valid yet"), ({"iss": "https://id.test/"}, "issuer"),
        ({"iss": None}, "issuer"), ({"aud": "apis"}, "audience"), ({"aud": []}, "audience"),
        ({"aud": None}, "audience"), ({"sub": "a\r\nX: y"}, "subject"), ({"sub": "a "}, "subject"),
        ({"sub": [" a"]}, "subject"),
    ]:
        assert objection in ask(gw, token(key, **changes)).headers["WWW-Authenticate"]
    assert [ask(gw, token(key, aud=aud), "/bare").status for aud in (None, "api")] == [200, 401]


def test_a_remembered_token_still_expires(gateway, upstream, jwks):
    gw = gateway(upstream(), route=guarded(jwks(public(SECRET))))
    brief = wait_until(lambda: ask(gw, text := token(SECRET, "HS256", exp=time.time() + 0.5))
                       .status == 200 and text)
    wait_until(lambda: ask(gw, brief).status == 401)


def test_claims_reach_the_upstream_and_cannot_be_forged(gateway, upstream, jwks):
    key, app = new_key(), upstream()
    wanted = {"X-Email": "email", "X-Roles": "realm.roles", "X-Level": "https://a.test/level",
              "X-Odd": "odd", "X-Note": "note", "X-Absent": "absent"}
    config = one_route(app, route=guarded(jwks(public(key)), claim_headers=wanted))
    config["upstreams"]["twin"] = app.url
    config["routes"].append({"path": "/open", "upstream": "twin"})
    gw = gateway(config=config)
    text = token(key, email="a@b.test", realm={"roles": ["a", "b"]}, odd=["a,b"], note="a\nb",
                 **{"https://a.test/level": 3})
    forgeries = [("X-Email", "root"), ("x_roles", "root"), ("X-Absent", "root"), ("X-Note", "root")]

    gw.get("/", [("Authorization", f"bearer {text}"), *forgeries])
    headers = app.next_request().headers
    assert [headers.all(name) for name in wanted] == [
        ["a@b.test"], ["a,b"], ["3"], ['["a,b"]'], [], []]
    assert headers["X-Authenticated-User"] == "alice"
    assert headers["Authorization"] == f"bearer {text}"
    assert gw.access_log(1)[0]["tenant"] == "alice"
    gw.get("/open", forgeries)
    assert "root" not in f"{headers}{app.next_request().headers}"


@pytest.mark.parametrize("spoken", ["http1", "http2"])
def test_a_claim_with_spaces_around_it_is_a_valid_header(gateway, upstream, jwks, spoken):
    route = guarded(jwks(public(SECRET)), claim_headers={"X-Name": "name"})
    gw = gateway(app := upstream(), route=route, upstream={"protocol": spoken})
    assert ask(gw, token(SECRET, "HS256", name=" Alice Smith ")).status == 200
    assert app.next_request().headers["X-Name"] == "Alice Smith"


def test_the_first_request_waits_for_the_keys(gateway, upstream, protocol):
    key = new_key()
    gate = Gate(Issuer([public(key)]))
    gw = gateway(upstream(), route=guarded(upstream(gate).url), loops=1)
    call = start_waiting(gw, token(key))
    gate.open()
    assert call.response().status == 200


def test_the_first_request_outwaits_a_slow_source(gateway, upstream):
    key = new_key()
    issuer = Issuer([public(key)])

    def slowly(request):
        time.sleep(2.5)  # the source's service time, which is more than an unknown key may wait
        issuer(request)
    gw = gateway(upstream(), route=guarded(upstream(slowly).url))
    assert ask(gw, token(key)).status == 200


def test_a_wait_for_keys_outlasts_a_reload_and_other_clients(gateway, upstream, protocol):
    key, app = new_key(), upstream()
    gate = Gate(Issuer([public(key)]))
    gw = gateway(app, route=guarded(upstream(gate).url), loops=1)
    leaving, staying = start_waiting(gw, token(key)), start_waiting(gw, token(key))
    leaving.abort()
    gw.reload(one_route(app, loops=1))
    gate.open()
    assert staying.response().status == 200


def test_a_stop_ends_a_wait_for_keys(gateway, upstream):
    gate = Gate(Issuer([]))
    gw = gateway(upstream(), route=guarded(upstream(gate).url), loops=1, shutdown_timeout="0s")
    call = start_waiting(gw, token(new_key()))
    gw.stop()
    gate.open()
    assert call.response().reason == "draining"


def test_an_unknown_key_does_not_outwait_a_source_that_hangs(gateway, upstream):
    old, new = new_key(), new_key()
    source = upstream(Issuer([public(old, kid="old")]))
    gw = gateway(upstream(), route=guarded(source.url))
    assert ask(gw, token(old, header={"kid": "old"})).status == 200
    source.handler = gate = Gate(Issuer([public(new, kid="new")]))
    assert ask(gw, token(new, header={"kid": "new"})).status == 401
    assert gw.metrics()['linkd_dependency_failing{dependency="jwks"}'] == 0  # it is still under way
    gate.open()
    assert ask(gw, token(new, header={"kid": "new"})).status == 200


def test_a_source_that_hangs_holds_up_no_other(gateway, upstream):
    old, new = new_key(), new_key()
    issuer, hung = Issuer([public(old, kid="old")]), Gate(Issuer([public(old)]))
    config = one_route(upstream(), route=guarded(upstream(issuer).url))
    config["routes"].append({"path": "/hung", "upstream": "app", **guarded(upstream(hung).url)})
    gw = gateway(config=config | {"loops": 1})
    assert ask(gw, token(old, header={"kid": "old"})).status == 200
    waiting = start_waiting(gw, token(old), "/hung")

    issuer.keys = [public(new, kid="new")]
    assert ask(gw, token(new, header={"kid": "new"})).status == 200
    hung.open()  # which is in time only if that did not wait for the hung fetch to end
    assert waiting.response().status == 200


def test_a_new_key_is_fetched_at_once_but_made_up_ones_are_not(gateway, upstream):
    old, new = new_key(), new_key()
    issuer = Issuer([public(old, kid="old")])
    source = upstream(issuer)
    gw = gateway(upstream(), route=guarded(source.url))
    retired = token(old, header={"kid": "old"})
    assert ask(gw, retired).status == 200

    issuer.keys = [public(new, kid="new")]
    began = time.monotonic()
    assert ask(gw, token(new, header={"kid": "new"})).status == 200
    assert ask(gw, retired).status == 401
    assert {ask(gw, token(new, header={"kid": str(n)})).status for n in range(30)} == {401}
    assert len(source.requests) <= 2 + (time.monotonic() - began) // 5


def test_a_source_must_be_trusted(gateway, upstream, certificates):
    key = new_key()
    source = upstream(Issuer([public(key)]), tls=certificates.issue("127.0.0.1"))
    config = one_route(upstream(), route=guarded(source.url, ca_file=certificates.ca))
    config["routes"].append({"path": "/wary", "upstream": "app", **guarded(source.url)})
    gw = gateway(config=config)
    wait_until(lambda: ask(gw, token(key)).status == 200)
    assert ask(gw, token(key), "/wary").reason == "keys_unavailable"


def test_a_source_that_is_down_fails_closed_and_recovers(gateway, upstream):
    key, issuer, app = new_key(), Issuer(None), upstream()
    source = upstream(issuer)
    gw = gateway(app, route={**guarded(source.url, refresh="20ms"), "fallback": {"status": 200}})
    refused = ask(gw, token(key))
    assert (refused.status, refused.reason, app.requests) == (503, "keys_unavailable", [])
    gw.wait_for_stderr("jwks: no keys from .* 500")
    assert gw.metrics()['linkd_dependency_failing{dependency="jwks"}'] == 1

    issuer.keys = [public(key), public(SECRET)]
    wait_until(lambda: ask(gw, token(key)).status == 200)
    assert ask(gw, token(SECRET, "HS256")).status == 401

    issuer.keys = None
    gw.wait_for_stderr("the last ones stay")
    gw.reload()
    assert ask(gw, token(key)).status == 200


@pytest.mark.parametrize("text, message", [
    ('{"keys": [', "is not valid JSON in UTF-8, at line 1"),
    ("-----BEGIN PUBLIC KEY-----", "is PEM"),
    ('{"jwks_uri": "x"}', "give the URL that is in its jwks_uri"),
    (json.dumps(public(b"short")), "no usable key: key 1 has an unknown alg, or the wrong size"),
    ('{"keys": [7, {"kty": "RSA"}, {"kty": "EC", "crv": "P-256"}]}', "has no usable key"),
    ('{"kty": "RSA", "n": "AAAAA===", "e": "AQAB"}', "key 1 is not a valid"),
    ('{"kty": "oct", "k": "A="}', "key 1 is not a valid"),
])
def test_a_bad_key_file_is_named(linkd, jwks, text, message):
    file = jwks()
    file.write_text(text)
    result = linkd("-t", config={"routes": [{"path": "/", "respond": {}, **guarded(file)}]})
    assert result.returncode != 0 and message in result.stderr
