#!/usr/bin/env bash
# Makes, once, DIR/actions-runner.tar.gz: GitHub's runner as conda-forge builds it, laid out like a release, for the tests.
# Like a release it uses the system's OpenSSL, and so trusts the system's authorities. Unlike one it needs no ICU there.
# Without micromamba it makes nothing, and the tests that need the runner skip.
set -euo pipefail
dir=$(realpath -m "$1")
recipe=$(sha256sum <"$0")
[ "$(cat "$dir/recipe" 2>/dev/null)" != "$recipe" ] || exit 0
if ! command -v micromamba >/dev/null; then
	echo "!!! THE TESTS WITH GITHUB'S RUNNER WILL BE SKIPPED: put micromamba on PATH. It is one file; see Installation in the Mamba project's manual !!!" >&2
	exit 0
fi

work=$dir.work
rm -rf --one-file-system "$work"
mkdir -p "$dir" "$work"
echo "Making the bundle of GitHub's runner, once"
create() { micromamba create --quiet --yes --no-rc -c conda-forge "$@"; }
# The package holds its own .NET, and depends on a Node that the runner no longer starts.
create -p "$work/runner" --no-deps actions-runner=2.324.0
# The prefix is compiled into Node's OpenSSL, which then looks in /usr/lib/ssl like Debian's.
create -p "$work/node" --relocate-prefix /usr/lib nodejs=24

top=$work/runner/lib/actions-runner
rm -r "$top/externals" "$top"/bin/*.pdb
# This runner starts every JavaScript action with the program at this path, whatever its version.
node=externals/node20
install -D "$work/node/bin/node" "$top/$node/bin/node"
ldd "$work/node/bin/node" | awk -v own="$work/node/" 'index($3, own) == 1 {print $1}' | while read -r library; do
	install -D "$work/node/lib/$library" "$top/$node/lib/$library"
done
strip --strip-debug "$top/$node"/lib/lib{stdc++,gcc_s}.so.*

# .NET looks here first. It borrows Node's ICU, and the C++ library that this was built for.
mkdir "$top/bin/netcoredeps"
for library in "$top/$node"/lib/lib{icu*,stdc++,gcc_s}.so.*; do
	ln -sr "$library" "$top/bin/netcoredeps/"
done

env -i "$top/bin/Runner.Listener" --version
env -i "$top/$node/bin/node" --version
rm -rf "$top/_diag"
tar -C "$top" --sort=name --owner=0 --group=0 --numeric-owner --mode=go-w --hard-dereference -czf "$work/bundle" .
mv "$work/bundle" "$dir/actions-runner.tar.gz"
rm -r "$work"
echo "$recipe" >"$dir/recipe"
