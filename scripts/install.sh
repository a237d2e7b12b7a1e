# shellcheck shell=bash
# Sourced by the other scripts: installs Debian packages, and kbisect into .venv.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PATH=$root/.venv/bin:$PATH

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

# A name that ends in "?" is skipped where the distribution has no such package.
install_packages() {
    local name missing=() wanted=()
    for name in build-essential flex bison bc perl git xz-utils libelf-dev libssl-dev python3-venv \
        qemu-system-misc 'qemu-system-riscv?' 'linux-source-6.12?' "$@"; do
        is_installed "${name%\?}" || missing+=("$name")
    done
    for name in "${missing[@]}"; do
        if [[ $name != *\? ]]; then
            as_root apt-get update -qq
            break
        fi
    done
    for name in "${missing[@]}"; do
        if [[ $name != *\? ]] || apt-cache show "${name%\?}" 2>/dev/null | grep -x "Package: ${name%\?}" >/dev/null; then
            wanted+=("${name%\?}")
        fi
    done
    if [ ${#wanted[@]} -gt 0 ]; then
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${wanted[@]}" >&2
    fi
}

# $1 names the extras, as in "[dev]".
install_kbisect() {
    local stamp=$root/.venv/installed${1:-}
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "kbisect needs Python 3.11 or later; put one first on PATH" >&2
        exit 3
    fi
    [ -x "$root/.venv/bin/pip" ] || python3 -m venv "$root/.venv"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        "$root/.venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${1:-}" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    "$root/.venv/bin/python" -m compileall -q "$root/kbisect" # as pip does, unless the install is editable
}
