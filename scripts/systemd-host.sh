#!/bin/sh
# Builds, once, the Debian system that the package is tested on: DIR/root.ext4 and DIR/kernel. It needs root.
# The system runs /lab/run from its second disk, and powers off.
set -eu
dir=$1
[ ! -e "$dir/root.ext4" ] || exit 0
mkdir -p "$dir"
work=$(mktemp -d "$dir/work-XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

# The kernel is unpacked, not installed: it has NVMe and ext4 built in, and so needs no initramfs.
cat >"$work/kernel.sh" <<'HOOK'
set -eu
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
cd "$1/tmp"
apt-get download "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }')"
dpkg-deb --extract ./linux-image-*.deb kernel
mv kernel/boot/vmlinuz-* "$1/kernel"
mv kernel/lib/modules "$1/usr/lib/"
rm -r kernel ./linux-image-*.deb
chroot "$1" depmod "$(ls "$1/usr/lib/modules")"
HOOK
unshare --mount mmdebstrap --quiet --mode=root --variant=minbase --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--include=systemd,systemd-sysv,dbus,kmod,iproute2,procps,git,e2fsprogs,ca-certificates,mmdebstrap,debian-archive-keyring \
	--customize-hook="sh '$work/kernel.sh' \"\$1\"" bookworm "$root"

cat >"$root/etc/systemd/system/lab.service" <<'UNIT'
[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff

[Service]
ExecStartPre=mount --mkdir /dev/nvme0n2 /lab
ExecStart=/bin/sh /lab/run
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT
echo lab >"$root/etc/hostname"
echo '127.0.0.1 localhost lab' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
mv "$root/kernel" "$dir/kernel"
mkfs.ext4 -q -m0 -O ^has_journal -d "$root" "$work/root.ext4" 24G
chmod 644 "$work/root.ext4"
mv "$work/root.ext4" "$dir/"
