#!/bin/sh
# Builds the tuned kernel in two steps, in a folder that has source.deb and tuned.config.
set -eu

case $1 in
configure)
	mkdir linux
	dpkg-deb --fsys-tarfile source.deb | tar -xO --wildcards './usr/src/linux-source-*.tar.xz' | tar -xJ -C linux --strip-components=1
	rm source.deb
	cd linux
	make allnoconfig KCONFIG_ALLCONFIG=../tuned.config
	# A security update may bring a mitigation that the configuration has not heard of.
	sed -i 's/^# \(CONFIG_MITIGATION_[A-Z0-9_]*\) is not set$/\1=y/' .config
	make olddefconfig
	;;
compile)
	cd linux
	# A job can read these in /proc/version, and has no business knowing the host.
	KBUILD_BUILD_TIMESTAMP=$(date -u -r Makefile)
	export KBUILD_BUILD_TIMESTAMP KBUILD_BUILD_USER=firebreak KBUILD_BUILD_HOST=firebreak
	make -j"$(nproc)" vmlinux
	objcopy --strip-all vmlinux ../kernel
	;;
esac
