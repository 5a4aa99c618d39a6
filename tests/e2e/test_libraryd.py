"""The sample upstream, alone and behind the sample configuration."""

import contextlib
import json
import time

import pytest

from harness import LIBRARYD, ROOT, Http1Client, Wire
from harness.programs import libraryd, run

BOOKS = json.loads((ROOT / "conf/books.json").read_text(encoding="utf-8"))


@pytest.fixture
def address(free_port):
    return f"127.0.0.1:{free_port()}"


def connect(address):
    return Http1Client(Wire.connect(address), address)


def sample_config(address):
    text = (ROOT / "conf/linkd.conf").read_text()
    return text.replace("listen: 127.0.0.1:8000", "").replace("127.0.0.1:8080", address)


def test_every_book_is_served_by_its_id(address):
    with libraryd(address), connect(address) as client:
        for number, book in enumerate(BOOKS, 1):
            response = client.get(f"/books/{number}?ignored")
            assert response.headers["Content-Type"] == "application/json"
            assert response.json() == {"id": number, **book}


def test_anything_else_is_refused(address):
    with libraryd(address), connect(address) as client:
        for path in ["/", "/books", "/books/", "/books/0", f"/books/{len(BOOKS) + 1}", "/books/-1",
                     "/books/1x", "/books/1/", f"/books/{2 ** 64 + 1}"]:
            assert client.get(path).status == 404, path
        response = client.request("POST", "/books/1", body="{}")
        assert (response.status, response.headers["Allow"]) == (405, "GET, HEAD")


def test_head_has_the_length_and_no_body(address):
    with libraryd(address), connect(address) as client:
        head = client.request("HEAD", "/books/1")
        assert int(head.headers["Content-Length"]) == len(client.get("/books/1").body)


def test_requests_beyond_the_slots_wait_their_turn(address):
    with libraryd(address, "--delay", "50ms", "--slots", "2"), contextlib.ExitStack() as clients:
        began = time.monotonic()
        calls = [clients.enter_context(connect(address)).start("GET", f"/books/{number}")
                 for number in range(1, 7)]
        assert [call.response().json()["id"] for call in calls] == [1, 2, 3, 4, 5, 6]
        assert time.monotonic() - began >= 3 * 0.05


def test_a_client_that_leaves_costs_only_its_turn(address):
    with libraryd(address, "--delay", "20ms", "--slots", "1"), connect(address) as client:
        connect(address).start("GET", "/books/1").abort()
        assert client.get("/books/2").status == 200


def test_another_catalogue(address, tmp_path):
    (tmp_path / "mine.json").write_text('[{"title": "Emma"}]')
    with libraryd(address, "--catalogue", tmp_path / "mine.json"), connect(address) as client:
        assert client.get("/books/1").json() == {"id": 1, "title": "Emma"}
        assert client.get("/books/2").status == 404


@pytest.mark.parametrize("text", [None, "", "[\n{]", "[]", "{}", "[1]"])
def test_a_bad_catalogue_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "mine.json").write_text(text)
    result = run(LIBRARYD, "--catalogue", tmp_path / "mine.json", check=False)
    assert result.returncode == 78 and "mine.json" in result.stdout


@pytest.mark.parametrize("arguments", [
    ["--delay", "5"], ["--slots", "0"], ["--listen", "nowhere"], ["--colour"], ["stray"]])
def test_a_bad_argument_is_named(arguments):
    result = run(LIBRARYD, *arguments, check=False)
    assert result.returncode == 64 and arguments[0] in result.stdout


def test_a_port_in_use_is_named(address):
    with libraryd(address):
        result = run(LIBRARYD, "--listen", address, check=False)
    assert result.returncode == 1 and address in result.stdout


def test_the_sample_configuration_serves_books(gateway, address):
    with libraryd(address):
        gw = gateway(config=sample_config(address))
        assert gw.get("/books/1").json() == {"id": 1, **BOOKS[0]}
        assert gw.get("/books/999").json() == {"error": "no such book"}
        gw.wait_for_stats("business", submitted=2, completed=2)


def test_a_slow_libraryd_shows_a_504_and_still_stops_cleanly(gateway, address):
    with libraryd(address, "--delay", "1h"):
        gw = gateway(config=sample_config(address))
        assert gw.get("/books/1", {"X-Request-Timeout-Ms": 200}).status == 504
