#!/usr/bin/env bash
# Installs whatever is missing, on Debian 12 or 13: packages through apt, Python tools into .venv.
# Each level includes those before it. For a cross build, DEB_HOST_ARCH names the libraries'
# architecture, which dpkg must have been given.
#
#   deploy/install-deps.sh [build|test|fuzz|torch|lint]
set -euo pipefail
cd "$(dirname "$0")/.."

level=${1:-build}
libraries=(
  libc6-dev libcriterion-dev libdnnl-dev libgrpc-dev libhiredis-dev libjansson-dev libprotobuf-c-dev
  libsqlite3-dev libssl-dev libsystemd-dev libuv1-dev
)
packages=(
  ca-certificates cmake dpkg-dev gcc libprotobuf-dev make ninja-build pkgconf
  protobuf-c-compiler protobuf-compiler "${libraries[@]/%/${DEB_HOST_ARCH:+:$DEB_HOST_ARCH}}"
)
case $level in
  lint) packages+=(chromium clang-format clang-tidy) ;&
  torch) packages+=(g++) ;& # For Inductor, the peer of the training benchmark.
  fuzz) packages+=(clang libclang-rt-dev llvm) ;&
  test)
    packages+=(
      git groff-base iproute2 jq libonnx-testdata libopenmpi-dev openmpi-bin openssl
      procps python3 python3-venv redis-server strace systemd
    )
    ;;
  build) ;;
  *) echo "usage: $0 [build|test|fuzz|torch|lint]" >&2 && exit 2 ;;
esac

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian. Make sure that the equivalents of these are installed: $*" >&2
    return
  fi
  local missing=() package
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  as_root apt-get update -q
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
}

# The copy of the list says that it was installed to the end.
install_python_tools() {
  cmp -s "tests/$1" ".venv/$1" && return
  python3 -m venv .venv
  .venv/bin/python -m pip install -q --disable-pip-version-check -r "tests/$1"
  cp "tests/$1" ".venv/$1"
}

install_packages "${packages[@]}"
[[ $level == build ]] || install_python_tools requirements.txt
[[ $level != torch && $level != lint ]] || install_python_tools requirements-torch.txt
