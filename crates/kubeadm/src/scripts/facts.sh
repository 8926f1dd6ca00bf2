# Prints what funicular needs to know of a host, as pairs of key and value, each ended by NUL.
# It changes nothing.
fact() { printf '%s\0%s\0' "$1" "$2"; }
file() {
    [ -f "$2" ] || return 0
    printf '%s\0' "$1"
    head -c 262144 "$2" | tr -d '\000'
    printf '\0'
}

fact arch "$(uname -m)"
fact hostname "$(uname -n)"
file boot-id /proc/sys/kernel/random/boot_id
fact addresses "$(ip -o addr show scope global 2>/dev/null || true)"
for tool in systemctl curl flock pgrep sha256sum; do
    command -v "$tool" >/dev/null || fact missing-tool "$tool"
done
for firewall in iptables ip6tables; do
    [ -f /etc/kubernetes/admin.conf ] || continue
    rules=$("$firewall" -w 5 -S INPUT 2>/dev/null) || continue
    fact "$firewall-input" "$rules"
    if "$firewall" -w 5 -t nat -S OUTPUT >/dev/null 2>&1; then fact nat "$firewall"; fi
done
if [ -f /etc/kubernetes/admin.conf ]; then
    fact nft-chains "$(nft list chains 2>/dev/null || true)"
    server=$(sed -n 's|^ *server: *https://\[\{0,1\}\([^]]*\)\]\{0,1\}:[0-9]*/\{0,1\}$|\1|p' /etc/kubernetes/admin.conf | head -n 1)
    fact endpoint-address "$(timeout 3 getent ahosts "$server" 2>/dev/null | sed 's/ .*//;q')"
fi

pid=$(systemctl show --property MainPID --value kubelet 2>/dev/null || true)
kubelet=$(command -v kubelet || true)
if [ "${pid:-0}" != 0 ] && words=$(tr '\000' '\n' <"/proc/$pid/cmdline"); then
    fact kubelet-command "$words"
    # The binary that is running, even if another has been installed over it since.
    running=$("/proc/$pid/exe" --version 2>/dev/null || true)
    fact kubelet-running "$running"
    started_as=$(printf '%s\n' "$words" | head -n 1)
    case $started_as in /*) kubelet=$started_as ;; esac
fi
file kubelet-config /var/lib/kubelet/config.yaml

set --
for name in kubelet kubeadm kubectl; do
    if [ $name = kubelet ]; then path=$kubelet; else path=$(command -v $name || true); fi
    [ -n "$path" ] || continue
    fact "$name-path" "$path"
    set -- "$@" "$path"
    if rpm --query --file "$path" >/dev/null 2>&1; then fact packaged "$path"; fi
done
dpkg-query --search "$@" 2>/dev/null | while read -r _ path; do fact packaged "$path"; done
# shellcheck disable=SC3013 # Every sh in use has -ef.
if [ "$kubelet" -ef "/proc/$pid/exe" ]; then
    fact kubelet-installed "${running:-}"
else
    fact kubelet-installed "$("$kubelet" --version 2>/dev/null || true)"
fi
fact kubeadm-installed "$(kubeadm version -o short 2>/dev/null || true)"

# A step under way may have taken manifests out, but it keeps copies.
manifests=/etc/kubernetes/manifests
if [ -d "$STEP" ]; then
    fact step-running yes
    [ ! -d "$STEP/undo$manifests" ] || manifests=$STEP/undo$manifests
fi
for manifest in "$manifests"/*; do
    file "manifest/${manifest##*/}" "$manifest"
done
for controller in controller-manager scheduler; do
    fact controller-server "$(sed -n 's/^ *server: *//p' "/etc/kubernetes/$controller.conf" 2>/dev/null || true)"
done

file fence "$ROOT/fence"
for checksum in "$ROOT"/staged/*/*.sha256; do
    binary=${checksum%.sha256}
    [ ! -x "$binary" ] || file "staged/$binary" "$checksum"
done
if [ -d "$ROOT" ]; then disk=$ROOT; else disk=${ROOT%/*}; fi
fact free-blocks "$(stat --file-system --format '%a %S' "$disk")"
