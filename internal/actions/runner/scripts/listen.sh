#!/bin/bash
# Becomes the runner. Its stdin and stdout are kept for the hooks, and all that the runner prints goes to stderr.
set -eu
program=$1 hooks=$2

exec 3<&0 4>&1 </dev/null >&2
ln -s "/proc/$$/fd/3" "$hooks/from-host"
ln -s "/proc/$$/fd/4" "$hooks/to-host"
if command -v dockerd >/dev/null; then
	# The engine starts for its first client.
	ACTIONS_RUNNER_INPUT_JITCONFIG='' docker version >/dev/null 2>&1 3<&- 4>&- &
fi
cd "$program"
echo running >&4
exec ./bin/Runner.Listener run
