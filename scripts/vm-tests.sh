#!/usr/bin/env bash
# Runs the suite that boots VMs on QEMU and then on Firecracker. Arguments go to the test program.
# `make test-programs` builds what it needs. BACKENDS=firecracker runs one half.
set -euo pipefail
cd "$(dirname "$0")/.."
programs=$PWD/.cache/test
. scripts/firecracker.sh
PATH=$PATH:$PWD/.cache/seaweedfs
clients=$PWD/.cache/clients
runner=$PWD/.cache/runner/actions-runner.tar.gz
lab_files=()
# The lab host is several times slower than QEMU. With -test.short it runs only what depends most on the VMM: jail, link, network, snapshots and clean-up.
lab_core='^Test(RunAJob|WebhookToCheck|Network|A29|A30|A3A23|A4Deadline|B10|B11Kill|B11Failure|SandboxContains)'
not_in_lab='RealRunner|AFleet|HundredSeeded|TypeScript'
suite=(e2e.test -test.v -test.timeout=2h "$@")

run_here() {
	"$root" env FIREBREAK_TEST_BACKEND="$1" FIREBREAK_TEST_CLIENTS="$clients" FIREBREAK_TEST_RUNNER="$runner" FIREBREAK_OPENAPI="$programs/openapi.json" \
		FIREBREAK_TEST_GO="$(go env GOROOT)/bin/go" GOCACHE="$(go env GOCACHE)" GOMODCACHE="$(go env GOMODCACHE)" "${suite[@]}"
}

one_lab() {
	in_lab "$programs"/{e2e.test,musl-{lookup,stat,loader,sh},openapi.json} "${lab_files[@]}" -- \
		FIREBREAK_TEST_BACKEND=firecracker FIREBREAK_TEST_CLIENTS=/lab/bin/clients FIREBREAK_TEST_RUNNER="/lab/bin/${runner##*/}" \
		FIREBREAK_OPENAPI=/lab/bin/openapi.json "$(printf '%q ' "${suite[@]}" "$@")"
}

# A lab host has one CPU, so the whole suite is shared between two.
run_in_lab() {
	if [[ ${suite[*]} == *-test.run* ]]; then
		one_lab
		return
	fi
	local tests first second status=0
	tests=$(e2e.test -test.list "$([[ ${suite[*]} == *-test.short* ]] && echo "$lab_core" || echo ^Test)")
	if [[ $tests =~ $not_in_lab ]]; then
		echo "!!! LEFT OUT OF THE LAB HOST, which is too slow for them or lacks their servers:" $(grep -E "$not_in_lab" <<<"$tests") "!!!"
		tests=$(grep -Ev "$not_in_lab" <<<"$tests")
	fi
	first="^($(sed -n '1~2p' <<<"$tests" | paste -sd'|'))\$"
	second="^($(sed -n '2~2p' <<<"$tests" | paste -sd'|'))\$"
	"$root" true # asks for a password once
	one_lab -test.run "$second" >"$programs/second-lab.log" 2>&1 &
	one_lab -test.run "$first" || status=1
	wait $! || status=1
	cat "$programs/second-lab.log"
	return $status
}

"$root" firebreak image build --if-missing
# Only slow tests need what follows, and their names say so.
chosen=$(sed -nE 's/.*-test\.run[= ]([^ ]+).*/\1/p' <<<"$*")
slow=$([[ $* == *-test.short* ]] || e2e.test -test.list "${chosen:-.}")
if [[ $slow == *Clients* ]]; then
	"$root" scripts/clients-image.sh "$clients"
	lab_files+=("$clients")
fi
if [[ $slow =~ Actions|Docker ]]; then
	"$root" firebreak image build --if-missing default:actions
	lab_files+=(default:actions)
fi
if [[ $slow =~ Actions|Runner ]]; then
	scripts/runner-bundle.sh "${runner%/*}"
	[ ! -e "$runner" ] || lab_files+=("$runner")
fi
passed=()
for backend in ${BACKENDS:-qemu firecracker}; do
	if [ "$backend" = qemu ]; then
		echo "=== VM tests on QEMU"
		run_here qemu
		passed+=(QEMU)
	elif ! have_firecracker; then
		echo "!!! THE FIRECRACKER HALF OF THE VM TESTS WAS SKIPPED: no firecracker and jailer on PATH, and none could be downloaded !!!"
		exit 0
	else
		version=$(firecracker --version | sed -n 1p)
		if firecracker_boots_here; then
			echo "=== VM tests on $version"
			run_here firecracker
		else
			version="$version in the lab host"
			echo "=== VM tests on $version, since it cannot boot a VM on this machine"
			run_in_lab
		fi
		passed+=("$version")
	fi
done
printf 'VM tests passed on %s\n' "${passed[@]}"
