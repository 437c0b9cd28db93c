# What the scripts in this folder share: where things are, and how to install what is missing.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$(realpath -m "${ORCA_VENV:-$root/.venv}")
agents=$(realpath -m "${ORCA_TEST_AGENTS:-$root/tests/tools/agents}")
system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
PATH=$PATH:$system_path

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
fail() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
is_root() { [ "$(id -u)" = 0 ]; }

missing=()

# want PROGRAM PACKAGE: note the package for install_missing, unless the program is there.
want() { have "$1" || missing+=("$2"); }

install_missing() {
  [ ${#missing[@]} -gt 0 ] || return 0
  have apt-get || fail "install these with your package manager, then run this again: ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if is_root; then
    say "installing with apt-get: ${missing[*]}"
  elif have sudo; then
    say "installing with sudo apt-get: ${missing[*]}"
    apt=(sudo "${apt[@]}")
  else
    fail "there is no sudo here; as root, run: apt-get install ${missing[*]}"
  fi
  "${apt[@]}" update >&2 || say "some package lists could not be updated; trying with those at hand"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Sets $python: the version in .python-version, or else a newer one. It looks from the checkout, as pyenv reads that file.
find_python() {
  local name version
  version=$(<"$root/.python-version")
  for name in "python$version" python3; do
    python=$(cd "$root" && "$name" -c "import os, sys; assert sys.version_info >= (${version/./, })
print(os.path.realpath(sys.executable))" 2>/dev/null) && return
  done
  fail "Python $version or newer is needed; put it on PATH as python$version or python3"
}

want_orca() {
  find_python
  "$python" -c 'import ensurepip' 2>/dev/null || missing+=("${python##*/}-venv")
  want bwrap bubblewrap
  want git git
}

# unless_current STAMP FILE... -- COMMAND...: run the command, unless it has run for these files as they are.
unless_current() {
  local stamp=$1 files=() sum
  shift
  while [ "$1" != -- ]; do files+=("$1"); shift; done
  shift
  sum=$(sha256sum "${files[@]}")
  [ "$(cat "$stamp" 2>/dev/null)" != "$sum" ] || return 0
  (umask 022; "$@") >&2
  echo "$sum" >"$stamp"
}

pip_install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }

# install_orca NAME PIP_ARGUMENT...: the checkout, editable, in the venv.
install_orca() {
  local name=$1
  shift
  if [ ! -x "$venv/bin/pip" ]; then
    say "making a virtual environment in $venv"
    (umask 022; "$python" -m venv "$venv")
  fi
  unless_current "$venv/.installed-$name" "$root/pyproject.toml" "$root/requirements.lock" -- _install_orca "$@"
}

_install_orca() {
  say "installing orca and its Python packages into $venv"
  pip_install "$@" "$root/requirements.lock" --editable "$root"
}

install_node_packages() {
  say "installing the npm packages of $1"
  (cd "$1" && npm ci --no-audit --no-fund --loglevel=error)
}

# Ubuntu 24.04 and later may keep bubblewrap from working for a plain user. Lifting that is the user's choice.
explain_apparmor() {
  [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ] || return 0
  ! bwrap --unshare-user --unshare-net --ro-bind / / true 2>/dev/null || return 0
  say "AppArmor keeps bubblewrap from making a sandbox. To allow that for bubblewrap alone, read and load:"
  say "  sudo install -m 644 $root/sandbox/apparmor/orca-bwrap /etc/apparmor.d/"
  say "  sudo apparmor_parser -r /etc/apparmor.d/orca-bwrap"
}
