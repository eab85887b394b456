#!/usr/bin/env bash
# Makes an image store in DIR for the tuned kernel's tests: the default image with that kernel, and an image that has Docker.
# It needs root, and firebreak on PATH. The kernel is compiled only when its source or configuration has changed.
set -euo pipefail
store=$(realpath -m "$1")
work=$store.work
image=registry.example.test/docker
rm -rf --one-file-system "$work"
mkdir -p "$store" "$work"
trap 'rm -rf --one-file-system "$work"' EXIT
printf 'image_dir: %s\nimages: {allow: [%s]}\n' "$store" "$image" >"$work/firebreak.yml"
image() { firebreak image --config "$work/firebreak.yml" "$@"; }

# By way of Debian's kernel, since --if-missing would keep a tuned one that is out of date.
image build --if-missing --kernel cloud >/dev/null
image build --if-missing --kernel tuned
[[ $(image list) != *"$image"* ]] || exit 0

echo "Building the image with Docker, once"
# docker-clean is a small script that depends on Debian's Docker engine.
# In a mount namespace of its own, so that no mount outlives a build that fails.
unshare --mount mmdebstrap --mode=root --variant=apt --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--include=busybox-static,docker-clean \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
	bookworm "$work/layer.tar"

# What `docker save` would write.
layer=$(sha256sum <"$work/layer.tar")
printf '{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' "${layer%% *}" >"$work/config.json"
printf '[{"Config": "config.json", "RepoTags": ["%s:latest"], "Layers": ["layer.tar"]}]' "$image" >"$work/manifest.json"
tar -C "$work" --remove-files -cf "$work/image.tar" manifest.json config.json layer.tar
image import "$work/image.tar"
