# Prints what funicular needs to know of a host, as pairs of key and value, each ended by NUL.
# It changes nothing.
fact() { printf '%s\0%s\0' "$1" "$2"; }
file() {
    [ -f "$2" ] || return 0
    printf '%s\0' "$1"
    head -c 262144 "$2" | tr -d '\000'
    printf '\0'
}

# What another installer leaves behind counts only where kubeadm has left nothing.
if [ ! -f /etc/kubernetes/kubelet.conf ] || [ -d /etc/machine-config-daemon ]; then
    for sign in /var/lib/rancher/k3s:k3s /var/lib/rancher/rke2:RKE2 /var/lib/k0s:k0s \
        /var/snap/microk8s:MicroK8s '/etc/origin/node:OpenShift 3' '/etc/machine-config-daemon:OpenShift 4'; do
        [ ! -d "${sign%:*}" ] || fact distribution "${sign#*:}"
    done
fi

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
kubelet_flag() { printf '%s\n' "${words:-}" | sed -n "s/^--$1=//p; /^--$1\$/{n;p;}" | tail -n 1; }
kubelet_config=$(kubelet_flag config)
file kubelet-config "$kubelet_config"

# An etcd that systemd runs itself, and not through a container.
if [ ! -f /etc/kubernetes/manifests/etcd.yaml ] &&
    member=$(systemctl show --property MainPID --value etcd 2>/dev/null) &&
    etcd=$(readlink "/proc/$member/exe") && etcd=${etcd% (deleted)} && [ "${etcd##*/}" = etcd ]; then
    etcd_settings=$({ grep -z ^ETCD_ "/proc/$member/environ" || true; cat "/proc/$member/cmdline"; } | tr '\000' '\n')
    fact etcd-settings "$etcd_settings"
    for name in etcd etcdctl etcdutl; do
        [ ! -f "${etcd%/*}/$name" ] || fact "etcd-binary/$name" "${etcd%/*}/$name"
    done
    if dpkg-query --search "$etcd" >/dev/null 2>&1 || rpm --query --file "$etcd" >/dev/null 2>&1; then
        fact etcd-packaged yes
    fi
fi

PATH=$PATH${kubelet:+:${kubelet%/*}}
set --
for name in kubelet kubeadm kubectl; do
    if [ $name = kubelet ]; then path=$kubelet; else path=$(command -v $name || true); fi
    [ -n "$path" ] || continue
    fact "$name-path" "$path"
    set -- "$@" "$path"
    if package=$(rpm --query --queryformat '%{NAME} %{VERSION}' --file "$path" 2>/dev/null); then
        fact "package/$path" "dnf $package"
    fi
done
dpkg-query --search "$@" 2>/dev/null | while read -r package path; do
    fact "package/$path" "apt ${package%:} $(dpkg-query --show --showformat "\${db:Status-Status}\${Version}" "${package%:}" | sed 's/^installed//')"
done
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
[ ! -f "$ROOT/machine/current.json" ] || fact machine "$(cat "$ROOT/machine/current.json")"
! command -v ctr >/dev/null || fact ctr yes
for checksum in "$ROOT"/staged*/*/*.sha256; do
    binary=${checksum%.sha256}
    [ ! -x "$binary" ] || file "staged/$binary" "$checksum"
done
if [ -d "$ROOT" ]; then disk=$ROOT; else disk=${ROOT%/*}; fi
fact free-blocks "$(stat --file-system --format '%a %S' "$disk")"
