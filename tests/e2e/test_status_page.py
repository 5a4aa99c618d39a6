"""/status, in a real browser."""

import signal

import pytest

from harness import hold, one_route, wait_until
from harness.browser import emulate

pytestmark = pytest.mark.extended


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, gw):
        self.driver.get(gw.url + "/status")

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def wait_for(self, selector, words, meanwhile=lambda: None):
        def shown():
            meanwhile()
            return words in self.text(selector)
        wait_until(shown, lambda: f"{words!r} in {self.text(selector)!r}")


@pytest.fixture
def page(browser):
    """The test fails if the page's script raises an error, or breaks its security policy."""
    yield Page(browser)
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_it_shows_what_a_pool_is_doing(gateway, upstream, free_port, page):
    app = upstream(hold)
    pool = {"max_in_flight": 1, "queue": 0, "adaptive": False}
    gw = gateway(app, pool=pool)
    page.open(gw)
    page.wait_for(".pool .badge", "Idle")
    assert app.url in page.text("#servers")

    call = gw.start("GET", "/held")
    app.next_request()
    page.wait_for(".pool .verdict", "Turning away 100% of requests", lambda: gw.get("/"))
    assert page.text(".chart:nth-child(2) .legend").split() == "in flight 1 limit 1".split()
    assert "queue_full" in page.text("#routes")
    assert page.run("return document.querySelector('path.band.amber').getBBox().height") > 50

    call.abort()
    gw.reload(one_route(f"http://127.0.0.1:{free_port()}", pool=pool))
    page.wait_for(".pool .badge", "Failing", lambda: gw.get("/"))
    loaded = page.run("return performance.getEntriesByType('resource').map(each => each.name)")
    assert set(loaded) == {gw.url + "/stats"}


def test_it_says_when_linkd_hangs_and_stops(gateway, upstream, page):
    gw = gateway(upstream())
    page.open(gw)
    page.wait_for("#state", "Live")

    gw.signal(signal.SIGSTOP)
    try:
        page.wait_for("#notices", "linkd is not answering")
    finally:
        gw.signal(signal.SIGCONT)
    page.wait_for("#state", "Live")
    assert page.text("#notices") == ""

    gw.stop()
    page.wait_for("#state", "Not answering")


def test_names_stay_text_and_fit_any_screen(gateway, upstream, page):
    names = ["<img src=x onerror=alert(1)>", "__proto__", "long" * 15]
    config = one_route(upstream()) | {"routes": [
        {"name": name, "path": f"/{n}", "upstream": "app"} for n, name in enumerate(names)]}
    gw = gateway(config=config)
    for n in range(len(names)):
        gw.get(f"/{n}")
    gw.reload("<img>: 1")
    page.open(gw)

    page.wait_for("#notices", "<img>")
    assert all(name in page.text("#routes") for name in names)
    assert page.run("return document.images.length") == 0

    backgrounds = set()
    for width, scheme in [(1280, "light"), (360, "dark")]:
        emulate(page.driver, width, 800, scheme)
        assert page.run("return document.documentElement.scrollWidth") == width
        backgrounds.add(page.run("return getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_it_shows_the_cache_while_a_route_has_one(gateway, upstream, page):
    app = upstream(lambda request: request.respond(200, "ok", {"Cache-Control": "max-age=600"}))
    gw = gateway(app, route={"cache": True})
    page.open(gw)
    page.wait_for("#cache", "of 256 MiB")
    wait_until(lambda: gw.get("/") and page.text("#cache dd") not in ("–", "0/s"))
    gw.reload(one_route(app))
    wait_until(lambda: page.run("return !document.getElementById('cache').offsetParent"))


def test_it_tells_of_a_failed_order_and_a_failed_upgrade(gateway, upstream, free_port, page):
    listen = [f"127.0.0.1:{free_port()}", {"address": f"127.0.0.1:{free_port()}", "tls": "auto"}]
    gw = gateway(upstream(), route={"host": "site.test"}, listen=listen,
                 acme={"directory": f"https://127.0.0.1:{free_port()}/", "storage": "state"})
    page.open(gw)
    page.wait_for("body", "site.test has no valid certificate.\nno answer from the authority")
    gw.config_path.write_text("wacth: true")
    gw.signal(signal.SIGUSR2)
    page.wait_for("body", "The last upgrade failed.")
