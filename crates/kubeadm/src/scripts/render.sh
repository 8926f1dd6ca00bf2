# Has KUBEADM render the four static pods, and prints them, each ended by NUL.
# The arguments are the proxy variables that kubeadm should copy into them.
unset http_proxy https_proxy no_proxy all_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY ALL_PROXY
export KUBEADM_INIT_DRYRUN_DIR="$PWD"
env "$@" "$KUBEADM" init phase etcd local --config kubeadm.yaml --dry-run >/dev/null
env "$@" "$KUBEADM" init phase control-plane all --config kubeadm.yaml --dry-run >/dev/null
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    cat "$component.yaml"
    printf '\0'
done
