#!/usr/bin/env bash
# Builds and tests this checkout on another platform. It needs root and the network.
#
#   tests/platforms/run.sh FOLDER PLATFORM [STAGE...]
#
#   debian12, debian13  A minimal system, made by debootstrap.
#   conda               This machine, with conda-forge's newest gRPC and oneDNN, by micromamba.
#   aarch64             A cross build in Debian 13, run by qemu-user. It needs Linux 6.7.
#
# The stages, all by default, are setup, build, test (the unit tests), demo and package. Only the
# Debians make a package, and aarch64 has no demo. The platform and its build stay in
# FOLDER/PLATFORM for the next run. CMAKE_BUILD_PARALLEL_LEVEL limits the compilers, and CTEST_FLAGS
# chooses among the suites.
set -euo pipefail
usage() { echo "usage: $0 FOLDER debian12|debian13|conda|aarch64 [STAGE...]" >&2 && exit 2; }
(($# >= 2)) || usage
checkout=$(realpath "$(dirname "$0")/../..")
platform=$2
root=$(realpath -m "$1/$platform")
shift 2

suite=trixie build=/build cmake_flags=-DGED_WERROR=ON architecture='' stages=(setup build test demo)
case $platform in
  debian12) suite=bookworm ;&
  debian13) stages+=(package) ;;
  conda)
    # Debian's pkgconf 1.8 takes minutes over the dependencies of a current gRPC. conda-forge's
    # must be told where this machine's other libraries are, and that its own need their flags.
    build=$root/build cmake_flags+=" -DCMAKE_PREFIX_PATH=$root"
    export PKG_CONFIG=$root/bin/pkgconf PKG_CONFIG_SYSTEM_INCLUDE_PATH=/usr/include
    PKG_CONFIG_LIBDIR=/usr/lib/$(uname -m)-linux-gnu/pkgconfig:/usr/share/pkgconfig
    export PKG_CONFIG_LIBDIR
    ;;
  aarch64)
    architecture=arm64 stages=(setup build test)
    cmake_flags+=" --toolchain tests/platforms/aarch64.cmake"
    ;;
  *) usage ;;
esac
(($# == 0)) || stages=("$@")

# Runs a command in the checkout, as the platform sees it. A root has it read-only, and all mounts
# end with the command.
inside() {
  if [[ $platform == conda ]]; then (cd "$checkout" && "$@"); return; fi
  mkdir -p "$root/src"
  # shellcheck disable=SC2016
  unshare --mount bash -ec '
    mount --bind "$0" "$0"
    for folder in dev proc sys; do mount --rbind /$folder "$0/$folder"; done
    mount --bind --read-only "$1" "$0/src"
    cd "$0" && pivot_root . mnt && umount --lazy /mnt
    cd /src && exec "${@:2}"' "$root" "$checkout" \
    env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
    DEB_HOST_ARCH="$architecture" CMAKE_BUILD_PARALLEL_LEVEL="${CMAKE_BUILD_PARALLEL_LEVEL-}" "$@"
}

# As `inside`, and the kernel gives Arm programs to qemu, since Criterion starts itself again for
# each test. That rule belongs to a user namespace, so the rest of the machine never sees it.
emulated() {
  # shellcheck disable=SC2016
  inside unshare --map-root-user --mount bash -ec '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    cat /usr/share/qemu/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
    exec "$@"' - "$@"
}

stage_setup() {
  if [[ $platform == conda ]]; then
    inside deploy/install-deps.sh
    [[ -d $root/conda-meta ]] ||
      micromamba create --yes --prefix "$root" --override-channels -c conda-forge \
        libgrpc onednn pkgconf
    return
  fi
  [[ -e $root/etc/debian_version && ! -d $root/debootstrap ]] ||
    debootstrap --variant=minbase $suite "$root"
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d" # No services.
  if [[ $platform == aarch64 ]]; then
    inside dpkg --add-architecture arm64
    inside apt-get update -q
    inside apt-get install -qy --no-install-recommends gcc-aarch64-linux-gnu pkgconf:arm64 qemu-user
  fi
  inside deploy/install-deps.sh
}

run_make() { inside make BUILD="$build" CMAKE_FLAGS="$cmake_flags" "$1"; }
stage_build() { run_make everything; }
stage_demo() { run_make demo; }

stage_test() {
  local runner=inside
  [[ $platform != aarch64 ]] || runner=emulated
  # shellcheck disable=SC2086
  $runner ctest --test-dir "$build" --output-on-failure --no-tests=error ${CTEST_FLAGS-}
}

stage_package() {
  run_make package
  inside bash -c "apt-get install -qy --no-install-recommends $build/ged_*.deb"
  inside /usr/bin/gectl run examples/gpt_train_step_12l.onnx
  inside apt-get purge -qy ged
}

for stage in "${stages[@]}"; do
  declare -F "stage_$stage" >/dev/null || usage
  "stage_$stage"
done
echo "$platform passed: ${stages[*]}"
