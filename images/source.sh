#!/bin/sh
# Run by mmdebstrap once apt has its lists. It notes the version of Debian's kernel source in the folder
# $FIREBREAK_KERNEL, and downloads the package there unless that version is $FIREBREAK_BUILT.
set -eu
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
cd "$FIREBREAK_KERNEL"

package=$(apt-cache depends linux-source | awk '/Depends: linux-source-/ { print $2; exit }')
version=$(apt-cache show --no-all-versions "${package:?the mirror has no linux-source}" | sed -n 's/^Version: //p')
printf %s "$version" >version
if [ "$version" != "$FIREBREAK_BUILT" ]; then
	apt-get download "$package"
	mv ./linux-source-*.deb source.deb
	chmod 644 source.deb
fi
