#!/bin/bash
# Both of the runner's hooks. Each tells the host, and prints the lines of its answer.
set +e
hooks=${0%/*}

# ask takes a topic, what to say of it, and options for read. An answer's lines start with its topic, and the last has no more.
ask() {
	echo "$1 $2" >"$hooks/to-host" || return
	while IFS=' ' read -r "${@:3}" topic line; do
		[ "$topic" = "$1" ] || continue
		[ -n "$line" ] || return 0
		printf '%s\n' "$line"
	done <"$hooks/from-host"
	return 1
}

if [ "${0##*/}" = job-completed.sh ]; then
	ask completed "" -t 15 || echo "Firebreak did not say what it denied; see its record of this job."
	exit 0
fi

# After a hook that fails, steps with "if: always()" still run. So without an answer this one never ends.
ask started "$GITHUB_REPOSITORY $GITHUB_RUN_ID $GITHUB_RUN_ATTEMPT" || while :; do sleep 60; done
if command -v dockerd >/dev/null && ! why=$(docker version 2>&1 >/dev/null); then
	printf '::warning title=Firebreak::Docker did not start\n%s\n' "$why"
fi
exit 0
