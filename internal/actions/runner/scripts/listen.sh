#!/bin/bash
# Becomes the runner. Its stdin and stdout are kept for the hooks, and all that the runner prints goes to stderr.
set -eu
program=$1 hooks=$2

# Steps inherit these, so they are far from the numbers that scripts use.
exec 200<&0 201>&1 </dev/null >&2
ln -s "/proc/$$/fd/200" "$hooks/from-host"
ln -s "/proc/$$/fd/201" "$hooks/to-host"
if command -v dockerd >/dev/null; then
	# The engine starts for its first client.
	ACTIONS_RUNNER_INPUT_JITCONFIG='' docker version >/dev/null 2>&1 &
fi
cd "$program"
echo running >&201
exec ./bin/Runner.Listener run
