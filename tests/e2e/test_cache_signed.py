"""The cache in front of a store that checks signatures, as S3 does."""

import pytest

STALE = {"Cache-Control": "public, max-age=600", "Age": "601", "ETag": '"a"'}
S3 = {"Authorization": "AWS4-HMAC-SHA256 SignedHeaders=host, Signature=00"}
CACHE = {"cache": True}
COVERED = ("If-None-Match", "If-Modified-Since", "Range")


def covered(headers):
    return [headers.get(name) for name in COVERED]


@pytest.mark.parametrize("signature", [S3, {"Signature": "sig=:AA==:"}], ids=["S3", "RFC 9421"])
@pytest.mark.parametrize("leave", ["", ", stale-while-revalidate=600"])
def test_a_signed_request_goes_upstream_as_it_came(gateway, upstream, signature, leave):
    def store(request):
        headers = STALE | {"Cache-Control": STALE["Cache-Control"] + leave}
        if "Range" in request.headers:
            request.respond(206, "ab", headers | {"Content-Range": "bytes 0-1/6"})
        elif "If-None-Match" in request.headers:
            request.respond(304, "", {"ETag": '"b"'})
        else:
            request.respond(200, "abcdef", headers)
    app = upstream(store)
    gw = gateway(app, route=CACHE)
    asked = [{"If-None-Match": '"b"'}, {"Range": "bytes=0-1"}, {}, {"If-None-Match": '"b"'},
             {"If-Modified-Since": "Mon, 01 Jan 2001 00:00:00 GMT"}, {}]
    statuses = [gw.get("/", signature | each).status for each in asked]
    assert statuses == [304, 206, 200, 304, 200, 200]
    assert [covered(each.headers) for each in app.requests] == [covered(each) for each in asked]


def test_what_a_signed_request_fetched_is_stored_if_it_is_public(gateway, upstream):
    app = upstream(lambda request: request.respond(200, "a", STALE | {"Age": "0"}))
    gw = gateway(app, route=CACHE)
    for _ in range(2):
        assert gw.get("/", S3).text == "a"
    assert len(app.requests) == 1


@pytest.mark.parametrize("query, fetches", [("X-Amz-Expires=60&X-Amz-Signature=00", 2),
                                            ("sig=00", 2), ("access_token=00", 2),
                                            ("accessToken=00", 2), ("PHPSESSID=00", 2),
                                            ("design=token", 1), ("author=a", 1)])
def test_no_guessed_lifetime_outlasts_a_signed_link(gateway, upstream, query, fetches):
    old = {"Last-Modified": "Mon, 01 Jan 2001 00:00:00 GMT"}
    app = upstream(lambda request: request.respond(200, "a", old))
    gw = gateway(app, route=CACHE)
    assert [gw.get(f"/?{query}").text for _ in range(2)] == ["a", "a"]
    assert len(app.requests) == fetches


@pytest.mark.parametrize("name", ["X-AuthToken", "X-SessionId", "X-AccessKey", "ClientSecret"])
def test_a_credential_is_known_without_hyphens_between_its_words(gateway, upstream, name):
    old = {"Last-Modified": "Mon, 01 Jan 2001 00:00:00 GMT"}
    app = upstream(lambda request: request.respond(200, request.headers[name], old))
    gw = gateway(app, route=CACHE)
    assert [gw.get("/", {name: user}).text for user in ("ann", "bob")] == ["ann", "bob"]
