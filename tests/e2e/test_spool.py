"""A request body of unknown length is spooled, on disk if it is large, and sent with a length.
With a route's `spool`, so is any other body, in both directions."""

import gzip
import hashlib
import os
import random
import resource
import threading
from pathlib import Path

import pytest

from harness import PATIENCE, SANITIZED, echo, hold, one_route, wait_until
from harness.programs import gunicorn, preload

KIB, MIB = 1 << 10, 1 << 20
DATA = random.Random(1).randbytes(3 * MIB)


def upload(client, body, path="/"):
    call = client.start("POST", path, body=body, stream=True)
    call.finish()
    return call.response()


def wait_for_disk(gw, condition):
    wait_until(lambda: condition(gw.metrics()["linkd_spool_bytes"]), "the spool's files")


def files_in(gw, folder):
    found = []
    for fd in Path(f"/proc/{gw.pid}/fd").iterdir():
        try:
            if os.readlink(fd).startswith(f"{folder}/"):
                found.append(fd.stat())
        except FileNotFoundError:  # it has just been closed
            continue
    return found


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


@pytest.mark.parametrize("pool", [None, {"threads": 1}], ids=["default", "workers"])
def test_every_size_is_sent_with_its_length(gateway, upstream, protocol, pool):
    app = upstream(echo)
    gw = gateway(app, pool=pool)
    client = gw.connect()
    for size in (0, 64 * KIB, 64 * KIB + 1, 128 * KIB, 512 * KIB + 1, len(DATA)):
        assert upload(client, DATA[:size]).body == DATA[:size]
        assert app.requests[-1].headers["Content-Length"] == str(size)
    wait_for_disk(gw, lambda used: used == 0)


def test_a_half_close_cuts_nothing_short(gateway, upstream):
    wire = gateway(upstream(echo)).raw(
        b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"%x\r\n%s\r\n0\r\n\r\n" % (4 * len(DATA), 4 * DATA))
    wire.half_close()
    assert wire.response().body == 4 * DATA


DJANGO = """
import hashlib
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], DATA_UPLOAD_MAX_MEMORY_SIZE=None)
urlpatterns = [path("", lambda request: HttpResponse(hashlib.sha256(request.body).hexdigest()))]
app = get_wsgi_application()
"""


@pytest.fixture(scope="module")
def django(tmp_path_factory):
    folder = tmp_path_factory.mktemp("django")
    (folder / "digest.py").write_text(DJANGO)
    with gunicorn("digest:app", folder) as address:
        yield f"http://{address}"


def test_django_gets_the_whole_body(gateway, django, protocol):
    assert upload(gateway(django), DATA).text == hashlib.sha256(DATA).hexdigest()


def test_spooling_takes_no_slot_and_no_deadline(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, pool={"max_in_flight": 1, "queue": 0}, route={"deadline": "1s"})
    call = gw.start("POST", "/upload", body=DATA[:MIB], stream=True)
    wait_for_disk(gw, lambda used: used > 0)
    assert gw.get("/other").reason == "deadline_upstream"
    gw.wait_for_stats("app", active=0, submitted=1)

    call.finish()
    assert [app.next_request().body for _ in range(2)] == [b"", DATA[:MIB]]
    assert call.response().reason == "deadline_upstream"  # which began only now


def test_nothing_is_spooled_before_forward_authentication(gateway, upstream, protocol):
    app, login = upstream(echo), upstream(hold)
    config = one_route(app, route={"auth": {"forward": "login"}})
    config["upstreams"]["login"] = login.url
    gw = gateway(config=config)
    for size in (100 * KIB, len(DATA)):
        call = gw.start("POST", "/", body=DATA[:100 * KIB], stream=True)
        if size == 100 * KIB:
            call.finish()
        question = login.next_request()
        assert gw.metrics()["linkd_spool_bytes"] == 0
        question.respond(200)
        if size > 100 * KIB:
            call.send(DATA[100 * KIB:])
            call.finish()
        assert call.response().body == DATA[:size]
        assert app.requests[-1].headers["Content-Length"] == str(size)
        wait_for_disk(gw, lambda used: used == 0)


def test_the_file_is_private_and_goes_when_the_client_does(gateway, upstream, protocol, folder):
    app = upstream()
    gw = gateway(app, spool={"folder": folder})
    call = gw.start("POST", "/", body=DATA, stream=True)
    wait_for_disk(gw, lambda used: used > 2 * MIB)
    [file] = files_in(gw, folder)
    assert (file.st_nlink, file.st_mode & 0o077, os.listdir(folder)) == (0, 0, [])

    call.abort()
    wait_for_disk(gw, lambda used: used == 0)
    assert gw.access_log(1)[0]["reason"] == "client_closed"
    assert not files_in(gw, folder) and not app.requests


def test_the_files_share_one_bound(gateway, upstream, protocol):
    gw = gateway(upstream(echo), spool={"max_size": "3200KiB"}, loops=2)
    first = gw.start("POST", "/", body=DATA, stream=True)
    wait_for_disk(gw, lambda used: used > len(DATA) - 64 * KIB)
    refused = upload(gw, DATA[:400 * KIB])
    assert (refused.status, refused.reason) == (503, "spool_full")
    gw.wait_for_stderr(r"spool\.max_size")
    assert any('reason="spool_full"' in name for name in gw.metrics())

    first.finish()
    assert first.response().body == DATA
    wait_for_disk(gw, lambda used: used == 0)
    assert upload(gw, DATA[:400 * KIB]).status == 200


def test_a_disk_that_takes_no_more(gateway, upstream, protocol):
    app = upstream(echo)
    gw = gateway(app, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100000,) * 2))
    assert upload(gw, DATA[:300 * KIB]).reason == "spool_full"
    assert not app.requests
    wait_for_disk(gw, lambda used: used == 0)


def test_a_stuck_disk_holds_back_only_its_uploads(gateway, upstream, protocol, tmp_path):
    stuck = tmp_path / "stuck"
    stuck.touch()
    gw = gateway(upstream(echo), loops=1, env=preload("stuck_disk", tmp_path) | {"STUCK": stuck})
    leaver = gw.start("POST", "/", body=DATA[:100 * KIB], stream=True)
    wait_for_disk(gw, lambda used: used > 0)
    leaver.abort()

    call = gw.start("POST", "/", stream=True)
    sender = threading.Thread(target=call.send, args=(8 * DATA,))
    sender.start()
    sender.join(0.5)
    assert sender.is_alive() and gw.stats()["memory"]["used_bytes"] < 4 * MIB
    assert gw.get().status == 200

    stuck.unlink()
    sender.join()
    call.finish()
    assert call.response().body == 8 * DATA
    wait_for_disk(gw, lambda used: used == 0)


def test_a_folder_that_is_missing(gateway, upstream, linkd, folder):
    gw = gateway(upstream(), spool={"folder": folder})
    folder.rmdir()
    assert upload(gw, DATA[:300 * KIB]).reason == "spool_failed"
    gw.wait_for_stderr(f"{folder}: No such file")
    checked = linkd("-c", gw.config_path, "-t")
    assert checked.returncode == 78 and "spool.folder" in checked.stderr


def test_max_body_holds_on_disk_too(gateway, upstream, protocol):
    app = upstream()
    gw = gateway(app, route={"max_body": "300KiB"})
    assert upload(gw, DATA[:300 * KIB]).status == 200
    assert upload(gw, DATA[:300 * KIB + 1]).reason == "body_too_large"
    wait_for_disk(gw, lambda used: used == 0)
    assert len(app.requests) == 1


def test_a_body_that_waits_for_its_upstream_stays_on_disk(gateway, upstream, protocol):
    app = upstream(hold, read_body=False)
    gw = gateway(app)
    call = gw.start("POST", "/", body=DATA * 16, stream=True)
    call.finish()
    request = app.next_request()
    assert request.read()
    assert gw.stats()["memory"]["used_bytes"] < 4 * MIB
    assert SANITIZED or gw.memory_mib("VmHWM") < 16 * len(DATA) / MIB

    request.respond(413)  # without reading the rest
    assert call.response().status == 413
    wait_for_disk(gw, lambda used: used == 0)


def test_with_spool_no_server_waits_for_an_upload(gateway, upstream, protocol):
    app = upstream(echo)
    gw = gateway(app, route={"spool": True}, pool={"max_in_flight": 1, "queue": 0})
    call = gw.start("POST", "/", {"Content-Length": str(len(DATA))}, DATA[:MIB], stream=True)
    wait_for_disk(gw, lambda used: used > 0)
    assert gw.get().status == 200
    gw.wait_for_stats("app", active=0, streams=0, submitted=1)
    call.send(DATA[MIB:])
    call.finish()
    assert call.response().body == DATA


def start_download(gw, app, body):
    """The client reads nothing yet. The event is set once the server has written all of `body`."""
    call = gw.start("GET", "/", {"Accept-Encoding": "gzip"})
    request, written = app.next_request(), threading.Event()
    request.start(200, {"Content-Type": "text/plain"})
    threading.Thread(target=lambda: request.write(body) and written.set(), daemon=True).start()
    return call, request, written


@pytest.mark.parametrize("pool", [None, {"threads": 1}], ids=["default", "workers"])
@pytest.mark.parametrize("compress", [False, True])
def test_with_spool_no_server_waits_for_a_reader(gateway, upstream, protocol, pool, compress):
    app = upstream(hold)
    gw = gateway(app, route={"spool": True, "compress": compress}, pool=pool)
    call, request, written = start_download(gw, app, 8 * DATA)
    assert written.wait(PATIENCE)
    request.end()
    gw.wait_for_stats("app", active=0, streams=0)
    response = call.response()
    assert response.whole and (gzip.decompress if compress else bytes)(response.body) == 8 * DATA
    wait_for_disk(gw, lambda used: used == 0)


def test_a_spooled_response_that_breaks_off_does_not_look_whole(gateway, upstream, protocol):
    app = upstream(hold)
    call, request, written = start_download(gateway(app, route={"spool": True}), app, 8 * DATA)
    assert written.wait(PATIENCE)
    request.close()
    assert not call.response().whole


def test_a_spooled_response_goes_when_its_client_does(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, route={"spool": True})
    call, request, written = start_download(gw, app, 8 * DATA)
    assert written.wait(PATIENCE)
    wait_for_disk(gw, lambda used: used > 0)
    call.abort()
    wait_for_disk(gw, lambda used: used == 0)


def test_a_response_streams_once_the_spool_is_full(gateway, upstream, protocol):
    app = upstream(hold)
    gw = gateway(app, route={"spool": True}, spool={"max_size": "4MiB"})
    call, request, written = start_download(gw, app, 8 * DATA)
    gw.wait_for_stderr(r"spool\.max_size")
    threading.Thread(target=lambda: written.wait(PATIENCE) and request.end(), daemon=True).start()
    response = call.response()
    assert response.whole and response.body == 8 * DATA


@pytest.mark.extended
def test_past_a_gibibyte_it_streams(gateway, upstream):
    def digest(request):
        received = hashlib.sha1()
        for piece in iter(request.read, b""):
            received.update(piece)
        request.respond(200, received.hexdigest())

    app = upstream(digest, read_body=False)
    gw = gateway(app)
    call, sent = gw.start("POST", "/", stream=True), hashlib.sha1()
    for number in range(1100):
        piece = DATA[number:number + MIB]
        call.send(piece)
        sent.update(piece)
    wait_for_disk(gw, lambda used: used == 0)
    call.finish()
    assert call.response().text == sent.hexdigest() and app.requests[0].headers.chunked
