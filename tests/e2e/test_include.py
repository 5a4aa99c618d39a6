"""A configuration in several files, and `watch` following all that it depends on."""

import hashlib
import re
import shutil
import ssl

import pytest
import yaml

from harness import Wire, one_route, wait_until

MAIN = """\
include: sites/*.conf
upstreams: {app: 127.0.0.1:1}
listen: 127.0.0.1:2
routes: {path: /*, name: rest, upstream: app}
"""


def put(path, text):
    """Replaces the file in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("draft").write_text(text)
    path.with_name("draft").replace(path)


def site(path, body):
    return f"routes: {{path: {path}, respond: {{body: {body}}}}}\n"


@pytest.fixture
def load(linkd, tmp_path):
    """Writes files in a folder whose own name looks like a pattern, and runs -T on them."""
    def run(files, main=MAIN):
        for name, text in {"linkd.conf": main, **files}.items():
            put(tmp_path / "e[t]c*" / name, text)
        result = linkd("-c", tmp_path / "e[t]c*/linkd.conf", "-T")
        result.stderr = result.stderr.replace(f"{tmp_path}/e[t]c*/", "")
        return result
    return run


def test_the_files_print_as_one_that_loads(load, linkd, tmp_path):
    result = load({
        "sites/b.conf": "include: [../common/more.conf, ../common/more.conf]\n" + site("/b", "b"),
        "sites/a.conf": "x-slow: &slow {pool: slow, upstream: shop}\n"
                        "listen: [127.0.0.1:3]\n"
                        "upstreams: {shop: 'unix:shop.sock'}\n"
                        "routes: [{<<: *slow, path: /a}]\n",
        "sites/retired.conf": "# nothing here now\n",
        "sites/folder.conf/c.conf": "not: read\n",
        "sites/.hidden.conf": "not: read\n",
        "common/more.conf": "pools: {slow: {queue: 3}}\nroutes:\n",
    })
    assert result.returncode == 0, result.stderr
    whole = yaml.safe_load(result.stdout)
    assert [route["path"] for route in whole["routes"]] == ["/*", "/a", "/b"]
    assert [each["address"] for each in whole["listen"]] == ["127.0.0.1:2", "127.0.0.1:3"]
    assert whole["pools"]["slow"]["queue"] == 3
    assert whole["upstreams"]["shop"]["servers"][0]["url"].endswith("c*/sites/shop.sock")
    assert linkd("-T", config=result.stdout).stdout == result.stdout


def test_a_printed_path_with_a_variable_names_the_same_file(linkd, tmp_path):
    put(tmp_path / "sites/a.conf", """
        upstreams: {shop: 'unix:${SITE}.sock'}
        routes:
          - {path: /a, respond: {file: '${SITE}.html'}}
          - {path: /b, respond: {file: '${PAGE}'}}
          - {path: /c, respond: {body: '${SITE}'}}""")
    put(page := tmp_path / "sites/shop.html", "hello")
    env = {"SITE": "shop", "PAGE": str(page)}
    printed = linkd("-T", config=MAIN, env=env).stdout
    assert linkd("-T", config=printed, env=env).stdout == printed
    whole = yaml.safe_load(printed)
    a, b, c = (route["respond"] for route in whole["routes"][1:])
    assert (a["file"], b["file"], c["body"]) == (
        f"{tmp_path}/sites/${{SITE}}.html", "${PAGE}", "${SITE}")
    assert whole["upstreams"]["shop"]["servers"][0]["url"] == (
        f"unix:{tmp_path}/sites/${{SITE}}.sock")


def test_a_pattern_may_match_nothing_but_is_mentioned(load):
    result = load({})
    assert result.returncode == 0 and "no file matches" in result.stderr


FAULTS = {
    "a value": ("routes:\n- {path: /a, upstream: app, deadline: 2}", r"routes\[0\].deadline"),
    "syntax": ("listen: [::1]:80", "invalid YAML"),
    "something pasted": ("routes:\n\u00a0 - {path: /a}", ".*Line 3 has a non-breaking space"),
    "a key of the main file": ("loops: 2", '"loops" can\'t be set in an included file'),
    "a misspelt key": ("rutes: []", '.*did you mean "routes"'),
    "no mapping": ("pools: [a]", "pools: expected a mapping"),
    "an unknown name": ("routes: {path: /a, upstream: ap}", ".*names no upstream"),
    "a repeated upstream": ("upstreams: {app: 127.0.0.1:4}",
                            'upstreams: the name "app" is repeated.* line 2 of linkd.conf'),
    "a repeated route name": ("routes: {path: /a, name: rest, upstream: app}",
                              ".*line 4 of linkd.conf"),
    "a repeated listener": ("listen: 127.0.0.1:2", ".*overlaps .* line 3 of linkd.conf"),
    "a tie": ("routes: {path: /*, upstream: app}", ".*ties with .* line 4 of linkd.conf"),
    "missing keys": ("routes: {path: /a, upstream: app, auth: {api_keys: keys}}", ".*sites/keys"),
    "a missing certificate": ("listen: {address: 4, tls: {cert: a, key: a}}", ".*sites/a"),
    "a missing authority": ("upstreams: {b: {servers: 'https://localhost', ca_file: ca}}",
                            ".*sites/ca"),
    "a missing file": ("include: more.conf", "include: sites/more.conf: .*No such file"),
    "a loop": ("include: ../linkd.conf", ".*loop: linkd.conf -> sites/a.conf -> sites/../linkd"),
    "itself, by a pattern": ("include: '*.conf'", ".*loop: .*a.conf -> sites/a.conf"),
}


@pytest.mark.parametrize("text, words", FAULTS.values(), ids=FAULTS)
def test_an_error_names_its_own_file_and_line(load, text, words):
    result = load({"sites/a.conf": f"# a site\n{text}\n"})
    line = 2 + text.count("\n")
    assert result.returncode == 78
    assert re.match(rf"sites/a\.conf:{line}: {words}", result.stderr, re.DOTALL), result.stderr


def test_the_limits_cover_all_of_the_files(load):
    chain = {f"sites/{n}": f"include: '{n + 1}'\n" for n in range(20)}
    assert "16 levels" in load(chain, "include: sites/0\n").stderr
    assert "16 MiB" in load({f"sites/{n}.conf": "#" * (6 << 20) for n in range(3)}).stderr


@pytest.fixture
def watching(gateway, upstream):
    return gateway(upstream(), watch=True, include="sites/*.conf")


def wait_for_text(gw, path, text):
    wait_until(lambda: gw.get(path).text == text, f"{path} to answer {text}")


def test_watch_follows_included_files_as_they_come_change_and_go(watching):
    unrouted = watching.get("/a").text
    for body in ("first", "second"):
        put(watching.folder / "sites/a.conf", site("/a", body))
        wait_for_text(watching, "/a", body)
    (watching.folder / "sites/a.conf").unlink()
    wait_for_text(watching, "/a", unrouted)
    wait_until(lambda: watching.stats()["reload"]["generation"] == 4)


def test_watch_waits_for_a_new_file_and_then_for_the_one_that_it_lacks(watching):
    put(watching.folder / "sites/a.conf", site("/a", "a"))
    wait_for_text(watching, "/a", "a")
    with open(watching.folder / "sites/b.conf", "w") as file:
        print(site("/b", "b"), file=file, flush=True)  # valid as it stands
        watching.wait_for_stderr(r"b\.conf has changed, and will be read once its writer closes")
        print("include: ../more", file=file)
    watching.wait_for_stderr("nothing has changed")

    put(watching.folder / "more", site("/c", "c"))
    wait_for_text(watching, "/c", "c")
    assert watching.stats()["reload"]["failed"] == 1


def test_watch_follows_a_certificate_and_api_keys(gateway, upstream, certificates, free_port,
                                                  tmp_path):
    def renew(days):
        for source, name in zip(certificates.issue(days=days), ("cert", "key")):
            shutil.copy(source, tmp_path / name)
        return ssl.PEM_cert_to_DER_cert((tmp_path / "cert").read_text())

    def served():
        wire = Wire.connect(gw.tls_address, tls=certificates.client_context())
        with wire.sock:
            return wire.sock.getpeercert(True)

    def allow(key):
        put(tmp_path / "keys", f"alice {hashlib.sha256(key).hexdigest()}\n")

    first = renew(days=30)
    allow(b"old")
    secure = {"address": f"127.0.0.1:{free_port()}",
              "tls": {"cert": tmp_path / "cert", "key": tmp_path / "key"}}
    gw = gateway(upstream(), route={"auth": {"api_keys": tmp_path / "keys"}}, watch=True,
                 listen=[f"127.0.0.1:{free_port()}", secure], access_log=tmp_path / "log")
    assert served() == first
    second = renew(days=31)
    wait_until(lambda: served() == second)
    allow(b"new")
    wait_until(lambda: gw.get("/", {"X-API-Key": "new"}).status == 200)
    assert gw.get("/", {"X-API-Key": "old"}).status == 401


def test_pools_from_brings_in_no_edit_that_is_waiting(gateway, upstream, tmp_path):
    centre = upstream(lambda request: request.respond(200, "pools: {app: {queue: 1}}"))
    put(tmp_path / "sites/a.conf", site("/a", "loaded"))
    gw = gateway(config=one_route(upstream(), include=tmp_path / "sites/*.conf",
                                  pools_from={"url": centre.url, "interval": "50ms"}))
    (tmp_path / "sites/a.conf").unlink()
    put(tmp_path / "sites/b.conf", site("/a", "waiting"))
    centre.handler = lambda request: request.respond(200, "pools: {app: {queue: 2}}")
    gw.wait_for_stats("app", max_queue=2)
    assert gw.get("/a").text == "loaded"
    gw.reload()
    assert gw.get("/a").text == "waiting"
