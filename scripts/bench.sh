#!/usr/bin/env bash
# Runs the comparisons, which are the benchmarks named BenchmarkRatio*, and prints their table.
#   GROUP=network   only these groups, of: host network
#   ROWS='a|b'      only the rows with these IDs
#   ROUNDS=3        this many rounds, in place of each comparison's own number
#   ALONE=1         no rivals: values and phases, but no ratios
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/scripts/as-root.sh
log=.cache/bench.log
settings=(FIREBREAK_BENCH_ROWS="${ROWS:-}" FIREBREAK_BENCH_ROUNDS="${ROUNDS:-}" FIREBREAK_BENCH_ALONE="${ALONE:-}")
flags=(-test.run '^$' -test.bench '^BenchmarkRatio' -test.benchtime 1x -test.timeout 1h)

# Runs the comparisons of some packages, one package at a time.
packages() {
	local package status=0
	for package; do
		go test -exec "$root env $(printf "'%s' " "${settings[@]}")" "$package" "${flags[@]}" || status=1
	done
	return $status
}

group_host() { packages ./jobs; }
group_network() { packages ./internal/bench/network; }

mkdir -p .cache
: >"$log"
status=0
for group in ${GROUP:-host network}; do
	"group_$group" 2>&1 | tee -a "$log" || status=1
done
echo
go run ./scripts/benchtable <"$log"
exit $status
