"""The manuals and the alert rules agree with linkd, and Prometheus agrees with all three."""

import json
import re
import subprocess
import urllib.parse
import urllib.request

import pytest
import yaml

from harness import PATIENCE, ROOT, one_route, wait_until
from harness.programs import run

ALERTS = ROOT / "conf/alerts.yml"
DASHBOARD = ROOT / "conf/grafana.json"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
METRICS_MANUAL = (ROOT / "docs/metrics.md").read_text()
OPERATIONS_MANUAL = (ROOT / "docs/operations.md").read_text()
ODD_NAME = 'a "b" \\ é'


@pytest.fixture
def gw(gateway, upstream, free_port, certificates):
    """A linkd that has something to show for every metric."""
    source = upstream(lambda request: request.respond(200, "pools: {}"))
    listen = [f"127.0.0.1:{free_port()}",
              {"address": f"127.0.0.1:{free_port()}", "tls": [certificates.issue().config, "auto"]}]
    config = one_route(upstream(max_streams=None), listen=listen,
                       route={"name": ODD_NAME, "rate_limit": "1000/s", "cache": True},
                       rate_limit_store=f"redis://127.0.0.1:{free_port()}",
                       pools_from={"url": source.url},
                       acme={"directory": f"https://127.0.0.1:{free_port()}/", "storage": "state"})
    config["routes"].append({"host": "site.test", "path": "/*", "upstream": "app"})
    started = gateway(config=config, protocol="tls")
    started.get("/")
    started.request("POST", "/", {"Content-Type": "application/grpc"}, bytes(5))
    started.access_log(2)
    return started


def declared(gw):
    """{name: (type, help)}"""
    found = re.findall(r"# HELP (\w+) (.*)\n# TYPE \1 (\w+)", gw.admin("/metrics").text)
    return {name: (kind, help) for name, help, kind in found}


def keys_in(value):
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item)}
    return set(value) | keys_in(list(value.values())) if isinstance(value, dict) else set()


def test_the_manual_has_every_metric_and_no_other(gw):
    rows = re.findall(r"^\| `\w+` \| `(\w+)` \| (counter|gauge|histogram) \| (.*) \|$",
                      METRICS_MANUAL, re.M)
    assert {name: (kind, help) for name, kind, help in rows} == declared(gw)


def test_the_manual_has_every_key_of_stats_and_no_other(gw):
    keys = keys_in(gw.stats()) - {"app", ODD_NAME}
    headings = " ".join(re.findall(r"^### (.*)", METRICS_MANUAL, re.M))
    assert keys <= {*re.findall(r"`(\w+)`", METRICS_MANUAL), *re.findall(r"\w+", headings)}
    assert keys >= set(re.findall(r"^\| `(\w+)` \|", METRICS_MANUAL, re.M))


def test_rules_and_manuals_name_only_real_metrics(gw):
    texts = [ALERTS, DASHBOARD, *(ROOT / "docs").glob("*.md")]
    named = {name for path in texts for name in re.findall(r"\blinkd_[a-z]\w+", path.read_text())}
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in named} <= set(declared(gw))


def test_the_manual_says_what_to_do_about_each_reason():
    table = (ROOT / "include/linkd/http/reason.h").read_text()
    reasons = re.findall(r"X\(\w+, (\w+), (\d+),", table)
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| .+ \|$", OPERATIONS_MANUAL, re.M)
    assert reasons and sorted(rows) == sorted(reasons)


def test_each_alert_has_advice_and_a_test():
    names = [rule["alert"] for rule in RULES]
    tests = (ROOT / "tests/alerts/rules_test.yml").read_text()
    assert re.findall(r"^\| `(Linkd\w+)` \| .+ \|$", OPERATIONS_MANUAL, re.M) == names
    assert re.findall(r"- alertname: (\w+)", tests) == names


@pytest.mark.extended
def test_promtool_accepts_the_metrics_and_the_rules(gw):
    run("promtool", "check", "metrics", input=gw.admin("/metrics").text)
    run("promtool", "test", "rules", ROOT / "tests/alerts/rules_test.yml")


@pytest.fixture
def query(gw, tmp_path, free_port):
    """Asks a real Prometheus that scrapes `gw`. Gives None if it is refused."""
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "linkd", "static_configs": [{"targets": [gw.address]}]}]}))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        url = f"http://{address}/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        try:
            with direct.open(url, timeout=PATIENCE) as response:
                return json.load(response)["data"]["result"]
        except OSError:
            return None

    command = ["prometheus", f"--web.listen-address={address}", "--storage.tsdb.path=data",
               "--config.file=prometheus.yml"]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            yield query
        finally:
            prometheus.terminate()


@pytest.mark.extended
def test_prometheus_scrapes_linkd_and_raises_an_alert(gw, query):
    [series] = wait_until(lambda: query('linkd_requests_total{class="2xx"}'),
                          timeout=3 * PATIENCE)
    assert (series["metric"]["route"], series["value"][1]) == (ODD_NAME, "1")
    queries = METRICS_MANUAL.partition("## Queries")[2].partition("##")[0]
    examples = re.findall(r"\| `(.+)` \|", queries)
    assert examples and all(query(example) is not None for example in examples)

    gw.reload("routes: nonsense")
    wait_until(lambda: query('ALERTS{alertname="LinkdReloadFailed", alertstate="firing"}'))


@pytest.mark.extended
def test_every_query_of_the_dashboard_has_a_number_and_the_labels_of_its_legend(gw, query):
    def numbers(expression):
        gw.get("/")
        gw.get("/..")
        return [each for each in query(expression) or [] if each["value"][1] != "NaN"]

    dashboard = json.loads(DASHBOARD.read_text())
    choices = dashboard["templating"]["list"][1]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", choices["query"]).groups()
    [replica] = wait_until(lambda: numbers(metric), timeout=3 * PATIENCE)
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    assert targets
    for target in targets:
        for chosen in (choices["allValue"], replica["metric"][label]):
            expression = target["expr"].replace("$instance", chosen)
            expression = expression.replace("$__rate_interval", "1m")
            series = wait_until(lambda: numbers(expression), expression)
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0]["metric"])
