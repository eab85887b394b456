#!/usr/bin/env bash
# Installs the package DEB on a Debian with systemd that QEMU emulates, and runs packaging/installed there. Further arguments go to that test.
# Nothing is installed on this machine. `make test-package` builds what it needs.
set -euo pipefail
deb=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
programs=$PWD/.cache/package-test
. scripts/firecracker.sh
host=$PWD/.cache/systemd-host

if ! have_firecracker; then
	echo "!!! THE PACKAGE'S TEST WAS SKIPPED: no firecracker and jailer on PATH, and none could be downloaded !!!"
	exit 0
fi
"$root" scripts/systemd-host.sh "$host"
"$root" firebreak image build --if-missing

work=$(mktemp -d "$PWD/.cache/package-lab-XXXXXX")
trap '"$root" rm -rf "$work"' EXIT
mkdir -p "$work"/lab/{bin,go,images/{blobs,names,addresses}}
cp "$deb" "$work/lab/firebreak.deb"
cp "$programs"/firebreak{,-agent} "$work/lab/go"
cp "$programs/installed.test" "$(command -v firecracker)" "$(command -v jailer)" "$work/lab/bin"
# The emulated host has no network to build the default image with.
# shellcheck disable=SC2016 # root's shell fills these in
"$root" sh -ec 'cd /var/lib/firebreak/images
	cp names/default.json "$1/names"
	for name in $(grep -o "sha256:[0-9a-f]*" names/default.json | tr : -); do
		for file in "blobs/$name" "addresses/$name.json"; do [ ! -e "$file" ] || cp "$file" "$1/$file"; done
	done' - "$work/lab/images"
printf 'stty -F /dev/ttyS0 -echo\n/lab/bin/installed.test -test.v -test.timeout=25m %s\necho "the test exited with $?"\n' "${*@Q}" >"$work/lab/run"
"$root" mkfs.ext4 -q -O ^has_journal -d "$work/lab" "$work/lab.ext4" 8G >/dev/null
"$root" chown "$(id -u)" "$work/lab.ext4"

# An emulated kernel can fail to check or calibrate its clocks, and hang. Its counter is the host's.
clock="no_timer_check tsc=reliable tsc_early_khz=$(awk '/^cpu MHz/ { printf "%d", $4 * 1000; exit }' /proc/cpuinfo)"
units="systemd.default_timeout_start_sec=300 systemd.show_status=no systemd.mask=serial-getty@ttyS0.service systemd.wants=lab.service"
# QEMU now and then loses the timer's interrupt of a host that runs a guest. A key press wakes it.
heartbeat() { while sleep 0.1 && printf '\n'; do :; done; }
timeout --foreground 30m qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -display none -serial stdio \
	-machine q35 -accel tcg,tb-size=512 -cpu EPYC,+svm,+npt,-smap -smp 1 -m 4G -kernel "$host/kernel" \
	-append "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 $clock $units firebreak.lab" \
	-device nvme,id=nvme,serial=lab \
	-drive "id=root,if=none,format=raw,snapshot=on,file=$host/root.ext4" -device nvme-ns,drive=root,nsid=1 \
	-drive "id=lab,if=none,format=raw,cache=unsafe,file=$work/lab.ext4" -device nvme-ns,drive=lab,nsid=2 \
	< <(heartbeat) | tee "$work/console"
grep -aq 'the test exited with 0' "$work/console"
