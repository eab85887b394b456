#!/bin/sh
# Finishes default:actions. mmdebstrap runs this with the image's root.
set -eu
root=$1

chroot "$root" useradd --create-home --uid 1000 --groups docker --shell /bin/bash runner
chroot "$root" install -d -o runner -g runner /opt/hostedtoolcache

# Without the agent's variables, a client under sudo would miss the job's authority and the operator's mirrors.
cat >"$root/etc/sudoers.d/runner" <<'END'
Defaults env_keep += "SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS"
Defaults env_keep += "GOPROXY NPM_CONFIG_GLOBALCONFIG COREPACK_NPM_REGISTRY DEBIAN_FRONTEND"
runner ALL=(ALL:ALL) NOPASSWD: ALL
END
chmod 440 "$root/etc/sudoers.d/runner"
chroot "$root" visudo --check --quiet

: >"$root/etc/firebreak-starts-docker"

# The agent mounts the job's disk on these only if the image has nothing there.
rm -rf "$root/var/lib/docker" "$root/var/lib/containerd"
