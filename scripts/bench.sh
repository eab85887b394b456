#!/usr/bin/env bash
# Runs the comparisons, which are the benchmarks named BenchmarkRatio*, and prints their table.
# `make bench` builds what it needs, and passes on these variables:
#   GROUP=network   only these groups, of: vm host network
#   ROWS='a|b'      only the rows with these IDs. Those of vm are
#                   cold tuned restored no-spare warm size-restored size-cold memory exec
#   ROUNDS=3        this many rounds, in place of each comparison's own number
#   ALONE=1         no rivals: values and phases, but no ratios
#   THP=madvise     the lab host's transparent huge pages: always (Debian's setting, and the default) or madvise (Ubuntu's)
#   TUNED=DIR       the image store with the tuned kernel (.cache/tuned)
#   SIZED=DIR       the image store with a usual and a 10x larger image (.cache/sized)
# Either store is made if it is missing. With the value "skip", its rows are left out.
set -euo pipefail
cd "$(dirname "$0")/.."
programs=$PWD/.cache/bench
. scripts/firecracker.sh
log=.cache/bench.log
# Checking the stand-in GitHub's traffic would count as Firebreak's time.
settings=(FIREBREAK_BENCH_ROWS="${ROWS:-}" FIREBREAK_BENCH_ROUNDS="${ROUNDS:-}" FIREBREAK_BENCH_ALONE="${ALONE:-}" FIREBREAK_OPENAPI=)
# /tmp may be in memory.
here=("$root" env TMPDIR="${TMPDIR:-/var/tmp}" "${settings[@]}")
flags=(-test.run '^$' -test.bench '^BenchmarkRatio' -test.benchtime 1x -test.timeout 1h)

# Runs the comparisons of some packages, one package at a time.
packages() {
	local package status=0
	for package; do
		CGO_ENABLED=0 go test -vet=off -exec "$(printf "'%s' " "${here[@]}")" "$package" "${flags[@]}" || status=1
	done
	return $status
}

chosen() {
	printf '%s\n' "$@" | grep -Eqx -e "${ROWS:-.*}"
}

make_tuned() {
	[ -e "$1/names/default.json" ] || scripts/install-packages.sh kernel || return
	printf 'image_dir: "%s"\n' "$1" >"$programs/tuned.yml"
	"$root" firebreak image build --if-missing --kernel tuned --config "$programs/tuned.yml" >/dev/null
}

make_sized() { "$root" benchimages "$1"; }

# unpack_sshd takes OpenSSH's server from this machine's packages without installing it. The guest must be able to run it, as on Debian 12.
unpack_sshd() {
	local dir=$programs/sshd
	[ ! -e "$dir/sshd" ] || return 0
	mkdir -p "$dir" "$dir-packages"
	(cd "$dir-packages" && apt-get -qq download openssh-server libwrap0 libnsl2 libtirpc3 && for package in *.deb; do dpkg -x "$package" .; done) || return
	find "$dir-packages" \( -name 'lib*.so.*' -o -path '*/sbin/sshd' \) -exec cp -L -t "$dir" "$(command -v ssh-keygen)" {} +
}

# The lab host has no SSH client, so it gets this machine's, with its libraries.
lend_ssh() {
	local dir=$programs/ssh-client
	mkdir -p "$dir"
	{ command -v ssh && ldd "$(command -v ssh)" | grep -o '/[^ ]*'; } | xargs cp -L -t "$dir" || return
	disks+=("$dir" "$programs/sshd")
	settings+=(FIREBREAK_BENCH_SSHD=/lab/bin/sshd "FIREBREAK_BENCH_SSH=/lab/bin/ssh-client/$(basename "$dir"/ld-*) --library-path /lab/bin/ssh-client /lab/bin/ssh-client/ssh")
}

# add_store NAME DIR makes an image store if need be, and adds it to $stores.
add_store() {
	[ "$2" != skip ] || return 0
	local dir
	dir=$(realpath -m "$2")
	"make_$1" "$dir" && stores[$1]=$dir
}

# store_disk NAME keeps a disk with a store's images for the lab host.
store_disk() {
	local dir=${stores[$1]} disk=$programs/$1.ext4 names
	names=$("$root" sh -c 'cat "$0"/names/*' "$dir") || return
	[ ! -e "$disk" ] || [ "$names" != "$(cat "$disk.names")" ] || return 0
	echo "Writing $dir to a disk for the lab host"
	rm -f "$disk"
	"$root" mkfs.ext4 -q -L "$1" -O ^has_journal -T largefile -d "$dir" "$disk.part" 32G >/dev/null &&
		echo "$names" >"$disk.names" && mv -f "$disk.part" "$disk"
}

group_vm() {
	local -A stores=()
	local store disks=() status=0 version
	have_firecracker || { echo "No firecracker and jailer are on PATH, and none could be downloaded" && return 1; }
	"$root" firebreak image build --if-missing >/dev/null || return
	if chosen tuned; then add_store tuned "${TUNED:-.cache/tuned}" || status=1; fi
	if chosen size-restored size-cold; then add_store sized "${SIZED:-.cache/sized}" || status=1; fi
	if chosen exec; then unpack_sshd || status=1; fi
	version=$(firecracker --version | sed -n 1p)
	if firecracker_boots_here; then
		echo "VMs: $version on this machine's KVM."
		for store in "${!stores[@]}"; do here+=("FIREBREAK_BENCH_${store^^}=${stores[$store]}"); done
		[ ! -e "$programs/sshd/sshd" ] || here+=("FIREBREAK_BENCH_SSHD=$programs/sshd")
		"${here[@]}" FIREBREAK_BENCH_VM=kvm bench.test "${flags[@]}" || return
	else
		echo "VMs: $version in the lab host, which has one CPU that $(qemu-system-x86_64 --version | sed -n '1s/ emulator version \([0-9.]*\).*/ \1/p') emulates, and transparent huge pages set to ${THP:=always}."
		for store in "${!stores[@]}"; do
			store_disk "$store" || return
			disks+=("$programs/$store.ext4")
			settings+=("FIREBREAK_BENCH_${store^^}=/lab/bin/$store")
		done
		[ ! -e "$programs/sshd/sshd" ] || lend_ssh || return
		in_lab "$programs"/{bench.test,floor-init} "${disks[@]}" -- \
			"echo $(printf %q "$THP") >/sys/kernel/mm/transparent_hugepage/enabled;" "$(printf '%q ' env "${settings[@]}" FIREBREAK_BENCH_VM=emulated bench.test "${flags[@]}")" || return
	fi
	return $status
}

group_host() { packages ./jobs; }
group_network() { packages ./internal/bench/network; }

for group in ${GROUP:=vm host network}; do
	declare -F "group_$group" >/dev/null || { echo "There is no group \"$group\". GROUP takes vm, host and network." >&2 && exit 2; }
done
"$root" true # asks for a password once
: >"$log"
failed=()
for group in $GROUP; do
	echo "=== $group"
	# The results are for the table.
	"group_$group" 2>&1 | tee -a "$log" | sed -uE 's/RATIO \{"id":"([^"]*)".*/measured \1/' || failed+=("$group")
done

{
	echo "Machine: $(nproc) CPUs ($(sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo)), $(awk '/^MemTotal/ { printf "%.0f", $2 / 2^20 }' /proc/meminfo) GiB," \
		"Linux $(uname -r). The run took $((SECONDS / 60)) min $((SECONDS % 60)) s."
	grep '^VMs: ' "$log" || true
	echo
	benchtable <"$log"
	for group in "${failed[@]}"; do
		printf '\nThe group %s failed, so rows may be missing. %s has its output.\n' "$group" "$log"
	done
} >.cache/bench.md
echo
cat .cache/bench.md
[ ${#failed[@]} = 0 ]
