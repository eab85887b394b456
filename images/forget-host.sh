#!/bin/sh
# The last step of every built-in image. mmdebstrap copies these from the host that builds, which a job has no business knowing.
set -eu
root=$1
: >"$root/etc/hostname"
rm -f "$root/etc/resolv.conf" "$root/etc/apt/apt.conf.d/99mmdebstrap"
