# The Debian packages that each script needs, and the means to install them.
# shellcheck shell=bash disable=SC2034

BUILD_PACKAGES=(
    gcc libc6-dev make pkgconf libevent-dev libcurl4-openssl-dev libjansson-dev libyaml-dev
    libssl-dev libnghttp2-dev zlib1g-dev libsystemd-dev node-llhttp
    libbrotli-dev libzstd-dev
    libcjose-dev libcrypt-dev libhiredis-dev libpcre2-dev
)
TEST_PACKAGES=(
    check python3-pytest python3-pytest-xdist python3-yaml python3-h2 python3-websockets
    python3-httpbin gunicorn curl openssl ca-certificates nghttp2-client systemd strace logrotate
    procps tinyproxy-bin microsocks python3-django python3-grpcio nginx
    python3-brotli python3-zstandard
    apache2-utils python3-jwt python3-cryptography haproxy
    netbase # gives a bare root the /etc/hosts that names localhost
)
EXTENDED_TEST_PACKAGES=(
    nodejs chromium chromium-driver python3-selenium prometheus autoconf git build-essential debhelper
    fakeroot lintian iproute2 debootstrap dnsmasq-base etcd-server etcd-client redis-server pebble
)
FUZZ_PACKAGES=(clang libclang-rt-dev)
LINT_PACKAGES=(check clang-format clang-tidy shellcheck flake8 mypy mandoc musl-tools)

# Debian's Python is the one that sees the packages above.
if [[ -z ${PYTHON-} ]]; then
    if [[ -e /etc/debian_version ]]; then PYTHON=/usr/bin/python3; else PYTHON=python3; fi
fi

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# Installs whichever of these packages are missing. Without apt, it can only name them.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This needs your system's equivalents of these Debian packages: $*" >&2
        return
    fi

    local package missing=() as_root=()
    for package in $(printf '%s\n' "$@" | sort -u); do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing: ${missing[*]}" >&2
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
        apt-get -qq -o DPkg::Lock::Timeout=300)
    # One unreachable source fails the update, though the others may have all that is needed.
    "${apt[@]}" update || true
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
}
