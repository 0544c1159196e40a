#!/usr/bin/env bash
# Packs a finished build as a Debian package, in place of earlier ones, and prints the file's path.
#
#   deploy/package.sh BUILD_FOLDER [OUTPUT_FOLDER]
set -euo pipefail
umask 022
here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
output=$(realpath "${2:-$1}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

root=debian/ged
DESTDIR=$work/$root cmake --install "$build" --prefix /usr --strip >/dev/null
gzip -9n $root/usr/share/man/*/*
install -D -t $root/DEBIAN "$here"/debian/{postinst,prerm,postrm}

# Debian's tools take the version from a changelog. It has the time, since apt would not install a
# later build under the version that it already has.
version=$("$build/bin/gectl" --version | cut -d' ' -f2)+$(date -u +%Y%m%d%H%M%S)
cp "$here/debian/control" debian
printf 'ged (%s) unstable; urgency=medium\n\n  * Built from source.\n\n -- %s  %s\n' "$version" \
  "$(sed -n 's/^Maintainer: //p' debian/control)" "$(date -R)" >debian/changelog
gzip -9n <debian/changelog >$root/usr/share/doc/ged/changelog.gz

(cd $root && find etc -type f -printf '/%p\n' >DEBIAN/conffiles &&
  find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-shlibdeps --warnings=0 $root/usr/bin/*
dpkg-gencontrol -P$root

rm -f "$output"/ged_*.deb
package=$output/ged_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group -Zgzip --build $root "$package" >/dev/null
echo "$package"
