"""What the Makefile builds and installs, and the scripts beside it."""

import re
import sys

import pytest

from harness import LIBRARYD, LINKD, ROOT, SANITIZED
from harness.programs import run


@pytest.fixture
def stage(tmp_path):
    return tmp_path / "staging area"


@pytest.fixture
def make(tmp_path, stage):
    """Runs make on the binaries under test, which it is told not to rebuild."""
    build = tmp_path / "build"
    build.mkdir()
    for program in (LINKD, LIBRARYD):
        (build / program.name).symlink_to(program)
    return lambda *arguments: run(
        "make", "--assume-old=all", f"BUILD={build}", f"DESTDIR={stage}", *arguments, cwd=ROOT)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("prefix, etc", [("opt/linkd", "opt/linkd/etc"), ("usr", "etc")])
def test_install_and_uninstall(make, stage, prefix, etc):
    make("install", f"PREFIX=/{prefix}")
    assert files_in(stage) >= {
        f"{prefix}/bin/linkd", f"{prefix}/bin/libraryd", f"{prefix}/share/man/man8/linkd.8",
        f"{prefix}/share/man/man5/linkd.conf.5", f"{prefix}/lib/systemd/system/linkd.socket",
        f"{prefix}/share/bash-completion/completions/linkd", f"{etc}/logrotate.d/linkd"}
    run(stage / prefix / "bin/linkd", "-t", "-c", stage / etc / "linkd/linkd.conf")
    unit = (stage / prefix / "lib/systemd/system/linkd.service").read_text()
    assert f"ExecStart=/{prefix}/bin/linkd -c /{etc}/linkd/linkd.conf\n" in unit
    assert "Type=notify\n" in unit

    make("uninstall", f"PREFIX=/{prefix}")
    assert files_in(stage) == set()


def test_an_edited_configuration_is_kept(make, stage):
    config = stage / "etc/linkd/linkd.conf"
    config.parent.mkdir(parents=True)
    config.write_text("mine")
    for target in ("install", "uninstall"):
        make(target, "PREFIX=/usr")
        assert config.read_text() == "mine"


def test_without_libsystemd_the_unit_expects_no_notices(make, stage):
    make("install", "PREFIX=/usr", "SYSTEMD=no")
    unit = (stage / "usr/lib/systemd/system/linkd.service").read_text()
    assert "Type=exec\n" in unit and "Watchdog" not in unit


def test_a_missing_library_is_named(tmp_path):
    result = run("make", f"BUILD={tmp_path}", "PKG_CONFIG=false", cwd=ROOT, check=False)
    assert result.returncode != 0 and re.search("missing libraries: .*libcurl", result.stdout)


@pytest.mark.parametrize("program", [LINKD, LIBRARYD], ids=["linkd", "libraryd"])
def test_the_programs_are_hardened(program):
    if SANITIZED:
        pytest.skip("a sanitizer takes the place of hardening")
    elf = run("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", program).stdout
    for sign in [r"Flags: NOW PIE", r"GNU_RELRO", r"GNU_STACK.* RW ", r"__stack_chk_fail",
                 r"printf_chk"]:
        assert re.search(sign, elf), sign


def complete(*words):
    script = ('. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
              '_linkd "$1" "${@: -1}" "${@: -2:1}"; printf "%s\\n" "${COMPREPLY[@]}"')
    return run("bash", "-c", script, ROOT / "conf/linkd.bash", LINKD, *words,
               cwd=ROOT).stdout.split()


def test_bash_completion():
    assert complete("--up") == ["--upstream"]
    assert complete("s") == ["size"]
    assert complete("size", "--ra") == ["--rate"]
    assert complete("-c", "conf/linkd.c") == ["conf/linkd.conf"]
    assert complete("--deadline", "") == []
    assert complete("-c", "a.conf", "r") == ["route"]
    assert complete("-c", "a.conf", "route", "PO") == ["POST"]


@pytest.mark.parametrize("path, include, allowed", [
    ("src/pool/a.c", '"linkd/base/list.h"', True),
    ("src/pool/a.c", '"linkd/pool/pool.h"', True),
    ("src/pool/a.c", '"linkd/server/server.h"', False),
    ("include/linkd/base/a.h", "<linkd/loop/loop.h>", False),
    ("src/pool/a.c", '"../loop/internal.h"', False),
    ("src/upstream/a.c", "<curl/curl.h>", True),
    ("src/gateway/a.c", "<curl/curl.h>", False),
    ("src/novel/a.c", "<stdio.h>", False),
])
def test_the_check_of_module_order(tmp_path, path, include, allowed):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f"#include {include}\n")
    result = run(sys.executable, ROOT / "scripts/check-modules", path, cwd=tmp_path, check=False)
    assert (result.returncode, path in result.stdout) == ((0, False) if allowed else (1, True))
