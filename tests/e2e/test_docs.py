"""The docs' configuration examples are valid, their links lead somewhere, and they stay short."""

import re
import shutil

import pytest
import yaml

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, text in enumerate(
        re.findall(r"^```yaml\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL), 1)
]


def completed(text):
    """An example may leave out the upstream "app", and routes that use it and its pools."""
    given = yaml.safe_load(text)
    names = [*given.get("upstreams", ["app"])]
    missing = {}
    if "upstreams" not in given:
        missing["upstreams"] = {"app": {"servers": "http://127.0.0.1:8080"}}
    if "routes" not in given:
        missing["routes"] = [{"path": f"/{name}", "upstream": name} for name in names] + [
            {"path": f"/pool/{name}", "upstream": names[0], "pool": name}
            for name in given.get("pools", [])]
    return text + (yaml.safe_dump(missing) if missing else "")


def files_named(node):
    """Yields (key, path) for each file that a configuration reads."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, (dict, list)):
            yield from files_named(value)
        elif key in ("cert", "key", "ca_file", "client_ca", "file", "api_keys"):
            yield key, value


@pytest.mark.parametrize("text", EXAMPLES)
def test_an_example_is_a_valid_configuration(linkd, certificates, tmp_path, text):
    leaf = certificates.issue()
    stand_ins = {"cert": leaf.cert, "key": leaf.key, "ca_file": leaf.cert, "client_ca": leaf.cert}
    for key, name in files_named(yaml.safe_load(text)):
        path = tmp_path / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(stand_ins.get(key, "/dev/null"), path)
        text = text.replace(name, name.lstrip("/"))
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "8080")

    result = linkd("-t", config=completed(text), env=variables)

    assert result.returncode == 0, result.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_manual_has_at_most_24000_words_outside_its_generated_parts():
    generated = re.compile(r"<!-- Generated.*?<!-- End of the generated part. -->", re.DOTALL)
    assert sum(len(generated.sub("", page.read_text()).split()) for page in PAGES) <= 24000
