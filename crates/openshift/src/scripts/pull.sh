# Pulls a release's images on a node. In: RELEASE, and NAMES, a pattern for those that are wanted.
# The release is only mounted: nothing of it runs before the cluster has checked its signature.
set -eu
if [ -r /etc/mco/proxy.env ]; then
    set -a
    # shellcheck disable=SC1091 # It is the node's.
    . /etc/mco/proxy.env
    set +a
fi
pull() {
    # Beyond 85%, the kubelet deletes images that are not in use, and soon evicts pods.
    used=$(df --output=pcent /var/lib/containers | tr -dc 0-9)
    [ "$used" -lt 80 ] || { echo "the disk for images is $used% full" >&2 && exit 1; }
    podman image exists "$1" || podman pull --quiet --authfile /var/lib/kubelet/config.json "$1" >/dev/null
}
pull "$RELEASE"
root=$(podman image mount "$RELEASE")
trap 'podman image unmount "$RELEASE" >/dev/null' EXIT
images=$(jq --raw-output --arg names "$NAMES" '.spec.tags[] | select(.name | test($names)) | .from.name' \
    "$root/release-manifests/image-references")
[ -n "$images" ] || { echo "the release lists no images" >&2 && exit 1; }
set -f
for image in $images; do pull "$image"; done
