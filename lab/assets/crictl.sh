#!/bin/sh
# kubeadm insists on crictl until 1.32, and neither Debian nor conda-forge has it. This does with
# ctr what `kubeadm init`, `join` and `upgrade` ask of it.
set -eu

while :; do
    case ${1-} in
        -r | -i) shift 2 ;;
        -D=*) shift ;;
        *) break ;;
    esac
done

case $* in
    info) ctr version ;;
    info*sandboxImage*) sed -n 's/^sandbox_image = "\(.*\)"/\1/p' /etc/containerd/config.toml ;;
    "inspecti "*) ctr --namespace k8s.io images list --quiet | grep -Fx "$2" ;;
    "pull "*) ctr --namespace k8s.io images pull --plain-http "$2" >/dev/null ;;
    *)
        echo "the lab's crictl is a script for kubeadm, and cannot do: $*" >&2
        exit 1
        ;;
esac
