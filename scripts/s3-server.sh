#!/usr/bin/env bash
# Puts, once, DIR/weed there: SeaweedFS as conda-forge builds it, the S3 server of the tests.
# It makes nothing if there is a weed on PATH. Without micromamba it makes nothing either, and the tests that need a bucket skip.
set -euo pipefail
dir=$(realpath -m "$1")
recipe=$(sha256sum <"$0")
if [ "$(cat "$dir/recipe" 2>/dev/null)" = "$recipe" ] || command -v weed >/dev/null; then
	exit 0
elif ! command -v micromamba >/dev/null; then
	echo "!!! THE TESTS WITH AN S3 SERVER WILL BE SKIPPED: put micromamba on PATH. It is one file; see Installation in the Mamba project's manual !!!" >&2
	exit 0
fi

work=$dir.work
rm -rf --one-file-system "$work"
mkdir -p "$dir"
echo "Installing SeaweedFS, once"
micromamba create --quiet --yes --no-rc -c conda-forge -p "$work" --no-deps seaweedfs=4.18
install "$work/bin/weed" "$dir/weed"
rm -r "$work"
env -i "$dir/weed" version >/dev/null
echo "$recipe" >"$dir/recipe"
