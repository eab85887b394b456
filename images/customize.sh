#!/bin/sh
# Finishes the default image. mmdebstrap runs this with the image's root and Debian's name for the architecture.
set -eu
root=$1
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"

# The kernel's package is unpacked, not installed: a microVM needs no boot loader and no initramfs tools.
package=$(apt-cache depends "linux-image-cloud-$2" | awk '/Depends: linux-image/ { print $2; exit }')
cd "$root/tmp"
apt-get download "$package"
dpkg-deb --extract ./linux-image-*.deb kernel
mv kernel/boot/vmlinuz-* "$root/boot/"
mv kernel/lib/modules "$root/usr/lib/"
rm -r kernel ./linux-image-*.deb
chroot "$root" depmod "$(ls "$root/usr/lib/modules")"

# shellcheck disable=SC2016 # apt fills in the field
apt-get indextargets --no-release-info --format '$(REPO_URI)' >"$FIREBREAK_SOURCES"

chroot "$root" useradd --create-home --uid 1000 --shell /bin/bash runner
