#!/bin/sh
# Installs the Debian or Ubuntu packages that are missing: "run" for Firebreak itself,
# and beside those "test", "bench", or "kernel" for building the tuned one.
set -eu
PATH=$PATH:/usr/sbin:/sbin
missing=

# need PACKAGE FILE-OR-PROGRAM
need() {
	[ -e "$2" ] || command -v "$2" >/dev/null || missing="$missing $1"
}

need git git
need e2fsprogs mkfs.ext4
need util-linux prlimit
need mmdebstrap mmdebstrap
need debian-archive-keyring /usr/share/keyrings/debian-archive-keyring.gpg
need ca-certificates /etc/ssl/certs/ca-certificates.crt
if [ "$(uname -m)" = x86_64 ]; then
	need qemu-system-x86 qemu-system-x86_64
fi
if [ "$1" = test ]; then
	need gcc gcc # for the race detector
	need libc6-dev /usr/include/stdio.h
	need musl-tools musl-gcc
	need mksh "/usr/lib/$(uname -m)-linux-musl/bin/mksh"
	need curl curl
	need xfsprogs mkfs.xfs
	need btrfs-progs mkfs.btrfs
	need npm npm
	# The tests of the pages take Chromium under any of these names.
	command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null || need chromium chromium
	need fonts-inter /usr/share/fonts/opentype/inter
	need fonts-jetbrains-mono /usr/share/fonts/truetype/jetbrains-mono
	need python3-pip pip3
fi
if [ "$1" = test ] || [ "$1" = bench ]; then
	ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || need postgresql initdb
fi
if [ "$1" = bench ]; then
	need musl-tools musl-gcc
	need iproute2 ip
	need nftables nft
	need haproxy haproxy
	need nginx nginx
	need openssh-client ssh
fi
if [ "$1" = kernel ]; then
	for program in bc bison flex gcc make; do
		need $program $program
	done
	need libc6-dev /usr/include/stdio.h
	need libelf-dev /usr/include/libelf.h
	need xz-utils xz
fi

[ -n "$missing" ] || exit 0
if ! command -v apt-get >/dev/null; then
	echo "This is not Debian or Ubuntu. Install your system's equivalents of:$missing" >&2
	exit 1
fi
echo "Installing:$missing"
root=$(dirname "$0")/as-root.sh
"$root" apt-get -qq update
# Debian starts a server as it installs it, unless it is masked. The benchmarks start their own.
servers=
for package in $missing; do
	case $package in haproxy | nginx) servers="$servers $package.service" ;; esac
done
# shellcheck disable=SC2086 # one word for each
if [ -n "$servers" ] && [ -d /run/systemd/system ]; then
	"$root" systemctl -q mask --runtime $servers
	trap '"$root" systemctl -q unmask --runtime $servers; "$root" systemctl -q disable $servers' EXIT
fi
# PostgreSQL's package would make a cluster and start it. The tests make their own.
case "$missing " in *" postgresql "*)
	"$root" mkdir -p /etc/postgresql-common/createcluster.d
	echo "create_main_cluster = false" | "$root" tee /etc/postgresql-common/createcluster.d/firebreak-tests.conf >/dev/null
	;;
esac
# shellcheck disable=SC2086 # one word for each package
"$root" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $missing >/dev/null
