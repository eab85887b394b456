#!/usr/bin/env bash
# Builds, once, the guest image that has the real package clients, and imports it into a store of its own in DIR.
# It needs root, and firebreak on PATH. It takes a few minutes and 2 GiB.
set -euo pipefail
cd "$(dirname "$0")/.."
store=$(realpath -m "$1")
java=internal/e2e/testdata/Get.java
recipe=$(cat "$0" "$java" | sha256sum)
[ "$(cat "$store/recipe" 2>/dev/null)" != "$recipe" ] || exit 0

work=$store.work
rm -rf --one-file-system "$store" "$work"
mkdir -p "$store" "$work"
echo "Building the image with the package clients, once"
# A JDK as others than Debian ship it: with roots of its own, in PKCS #12.
export OWN_JDK='jlink --add-modules java.net.http,jdk.crypto.ec --output /opt/jdk; rm /opt/jdk/lib/security/cacerts
keytool -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE -importkeystore -noprompt \
	-srckeystore /etc/ssl/certs/java/cacerts -srcstorepass changeit -destkeystore /opt/jdk/lib/security/cacerts -deststoretype PKCS12 2>/dev/null'
# In a mount namespace of its own, so that no mount outlives a build that fails.
# shellcheck disable=SC2016 # mmdebstrap gives $1 to the hooks
unshare --mount mmdebstrap --mode=root --variant=apt --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--include=ca-certificates,cargo,curl,default-jdk-headless,git,git-lfs,golang-go,nodejs,npm,python3-pip,python3-requests,skopeo,twine \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
	--customize-hook="copy-in $java /opt" --customize-hook='chroot "$1" javac /opt/Get.java' \
	--customize-hook='chroot "$1" sh -ec "$OWN_JDK"' trixie "$work/layer.tar"

# What `docker save` would write.
layer=$(sha256sum <"$work/layer.tar")
printf '{"os": "linux", "architecture": "%s", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
	"$(dpkg --print-architecture)" "${layer%% *}" >"$work/config.json"
echo '[{"Config": "config.json", "RepoTags": ["registry.example.test/clients:latest"], "Layers": ["layer.tar"]}]' >"$work/manifest.json"
tar -C "$work" --remove-files -cf "$work/image.tar" manifest.json config.json layer.tar

# It warns that it cannot ask the clients for their registries. The tests give their own.
echo "image_dir: $store" >"$work/firebreak.yml"
firebreak image import --config "$work/firebreak.yml" "$work/image.tar"
rm -r "$work"
echo "$recipe" >"$store/recipe"
chown -R --reference=. "$store"
