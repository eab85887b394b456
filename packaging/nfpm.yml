# scripts/package.sh sets the variables, and runs nfpm in the folder that holds the staged tree.
name: firebreak
arch: ${ARCH}
version: ${DEB_VERSION}
version_schema: none
section: devel
priority: optional
maintainer: Firebreak <firebreak@example.test>
homepage: https://github.com/firebreak-ci/firebreak
license: Apache-2.0
description: |
  CI that runs each untrusted job in its own microVM
  Firebreak is a GitHub App that runs strangers' pull requests. Each job gets a
  jailed Firecracker microVM, reaches only the hosts that the default branch
  allows, and leaves a signed record.
depends: [ca-certificates, debian-archive-keyring, e2fsprogs, git, init-system-helpers (>= 1.60), mmdebstrap, systemd]
suggests: [qemu-system-x86]
contents:
  - {src: tree/usr, dst: /usr, type: tree}
  - {src: tree/etc/firebreak/firebreak.yml, dst: /etc/firebreak/firebreak.yml, type: config}
scripts:
  preinstall: debian/preinst
  postinstall: debian/postinst
  preremove: debian/prerm
  postremove: debian/postrm
deb:
  compression: gzip
