#!/bin/sh
# Runs a command as root, keeping PATH and the variables that the tests read.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
if [ "$(id -u)" = 0 ]; then
	exec "$@"
fi
exec sudo --preserve-env=FIREBREAK_OPENAPI,FIREBREAK_PAYLOADS,FIREBREAK_TEST_DATABASE,RAPID_SEED,http_proxy,https_proxy,no_proxy env "PATH=$PATH" "$@"
