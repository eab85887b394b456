#!/bin/sh
# Runs as root, before the VM has a network. It prints the user for the runner.
set -eu
program=$1 tools=$2 hooks=$3 hook=$4

fail() {
	echo "$1" >&2
	exit 1
}
command -v bash >/dev/null || fail "it has no bash, which GitHub's runner needs"
[ -x "$program/bin/Runner.Listener" ] || fail "the runner's program has no bin/Runner.Listener that can be run"

user=root home=
while IFS=: read -r name _ _ _ _ dir _ || [ -n "$name" ]; do
	if [ "$name" = runner ]; then user=runner home=$dir; fi
done </etc/passwd
[ -z "$home" ] || [ -d "$home" ] || { mkdir -p "$home" && chown "$user:" "$home"; }

mkdir -p "$tools" "$hooks"
# A tool that the image brought stays its owner's: the overlay would copy each file to change that.
find "$tools" -maxdepth 2 -type d -exec chown "$user:" {} +
chown "$user:" "$program" "$hooks"
printf %s "$hook" >"$hooks/job-started.sh"
printf %s "$hook" >"$hooks/job-completed.sh"
echo "$user"
