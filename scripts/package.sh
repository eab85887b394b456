#!/usr/bin/env bash
# Makes DIR/firebreak_VERSION_ARCH.{deb,tar.gz} from the programs in PROGRAMS/ARCH, and DIR/SHA256SUMS. `make package` runs it.
# The same commit and Go version give the same bytes.
set -euo pipefail
cd "$(dirname "$0")/.."
nfpm=$(realpath "$1") programs=$(realpath "$2") version=${4#v}
mkdir -p "$3"
out=$(realpath "$3")
shift 4

umask 022
export LC_ALL=C TZ=UTC SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
# Debian's versions begin with a digit. In them 1.2.0~rc1 comes before 1.2.0, and 1.2.0+3.gabcdef0 after it.
[[ $version =~ ^[0-9]+\. ]] || version=0.0.0+$version
DEB_VERSION=$(sed -E 's/-([0-9]+-g[0-9a-f]+|dirty)/+\1/; s/^([0-9.]+)-/\1~/; s/-/./g' <<<"$version")
export DEB_VERSION

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree doc=$work/tree/usr/share/doc/firebreak
cp -r packaging/debian packaging/nfpm.yml "$work"
put() { install -D -m 644 "$1" "$2"; }

put packaging/firebreak.yml "$tree/etc/firebreak/firebreak.yml"
put packaging/sysusers.conf "$tree/usr/lib/sysusers.d/firebreak.conf"
put packaging/tmpfiles.conf "$tree/usr/lib/tmpfiles.d/firebreak.conf"
install -D -m 644 -t "$tree/usr/lib/systemd/system" packaging/*.service
install -D -m 644 -t "$tree/usr/share/firebreak" deploy/alerts.yml deploy/dashboard.json
install -D -m 644 -t "$doc" docs/*.md LICENSE packaging/debian/copyright
put packaging/debian/lintian-overrides "$tree/usr/share/lintian/overrides/firebreak"
"$programs/manuals" "$tree/usr/share" "$(date -d "@$SOURCE_DATE_EPOCH" +%F)"
gzip -9n "$tree/usr/share/man/man1/firebreak.1"
ln -s firebreak.1.gz "$tree/usr/share/man/man1/firebreak-agent.1.gz"

made=()
for ARCH; do
	export ARCH
	name=firebreak_${version}_$ARCH
	install -D -t "$tree/usr/bin" "$programs/$ARCH"/{firebreak,firebreak-agent}
	find "$work" -exec touch --no-dereference --date "@$SOURCE_DATE_EPOCH" {} +
	tar -C "$tree" --sort=name --owner=0 --group=0 --numeric-owner --format=ustar --transform "s|^\.|$name|S" -c . | gzip -n >"$out/$name.tar.gz"
	(cd "$work" && "$nfpm" package --config nfpm.yml --target "$out/$name.deb")
	made+=("$name.deb" "$name.tar.gz")
done
(cd "$out" && sha256sum "${made[@]}" >SHA256SUMS)
