# Stopping a control plane.

# Pods may run programs of the same names, so only the host's network counts, and only our etcd.
processes() {
    for pid in $(pgrep --exact --ns 1 --nslist net "$(printf %.15s "$1")"); do
        if [ "$1" != etcd ] || grep -qszxF -e "$ETCD_MARK" "/proc/$pid/cmdline"; then echo "$pid"; fi
    done
}
is_gone() { [ -z "$(processes "$1")" ]; }
have_exited() { for pid; do [ ! -e "/proc/$pid/exe" ] || return 1; done; }
# end NAME SECONDS: kills what has not exited by then.
end() {
    # shellcheck disable=SC2046 # Split into words on purpose.
    within "$2" have_exited $(processes "$1") && is_gone "$1" && return
    processes "$1" | xargs -r kill -KILL
    within 30 is_gone "$1" || fail "$1 does not stop" </dev/null
}

# take_out COMPONENT...: has each told to stop, once; a second signal would end it on the spot. A
# kubelet that is being replaced cannot be relied on for that, because kubeadm may just have
# restarted it with a configuration meant for its successor.
take_out() {
    [ -z "$KUBELET_VERSION" ] || stop_kubelet || return 1
    for component; do
        rm -f "$MANIFESTS/$component.yaml"
        [ -z "$KUBELET_VERSION" ] || processes "$component" | xargs -r kill -TERM
    done
    return 0
}

url_of() { printf '%s\n' "$CONTROL_PLANE" | sed -n "s/^$1 \([^ ]*\) .*/\1/p"; }
api_port_is_closed() {
    get --insecure --output /dev/null "$(url_of kube-apiserver)/livez" 2>/dev/null
    [ $? = 7 ]
}

# Whether the only request that it is working on, or has queued, is this one. Watches do not count.
api_server_is_quiet() {
    ask kube-apiserver "$(url_of kube-apiserver)/metrics" 2>/dev/null |
        grep -E '^apiserver_flowcontrol_current_(executing|inqueue)_requests\{' | {
        busy=none
        while read -r line; do busy=$((${busy#none} + ${line##* })); done
        [ "$busy" != none ] && [ "$busy" -le 1 ]
    }
}

stop_api_server() {
    doing "stopping the API server"
    note_pods
    note_leases
    let_new_connections_speak
    # Told to stop, it closes its port and finishes its requests, but does not say when it has: open
    # watches keep it alive until the kubelet kills it after 30 s. So it is told at a moment when it
    # has none, and needs time only for what arrives meanwhile. A busy one gets all 30 s.
    if api_port_is_closed || within 5 api_server_is_quiet; then grace=100; else grace=3000; fi
    take_out kube-apiserver kube-controller-manager kube-scheduler || return 1
    within 90 api_port_is_closed
    enough=$(($(centiseconds) + grace))
    end kube-controller-manager 10 && end kube-scheduler 10 || return 1
    # shellcheck disable=SC2046
    within 40 has_had_its_time $(processes kube-apiserver)
    end kube-apiserver 0 || return 1
    release_leases "$(printf '%s\n' "$API_PEERS" | sed 's/ .*//;q')"
}
has_had_its_time() { have_exited "$@" || is_later_than "$enough"; }

# Only after the API server: one that outlives its etcd hangs every request that it is sent.
stop_etcd() {
    doing "stopping etcd"
    take_out etcd && end etcd 60
}

# The kubelet holds a new static pod back for 10 s or more if it has not yet finished with the old
# one of the same name. Nearly the last thing that it does for a pod is to remove its cgroup.
note_pods() {
    for component in kube-apiserver ${STOPS_ETCD:+etcd}; do
        for pid in $(processes "$component"); do
            sed -n -e 's|^[0-9]*:memory:\(.*pod.*\)/[^/]*$|/sys/fs/cgroup/memory\1|p' \
                -e 's|^0::\(.*pod.*\)/[^/]*$|/sys/fs/cgroup\1|p' "/proc/$pid/cgroup"
        done
    done >pods 2>/dev/null
}
pods_are_gone() { while read -r cgroup; do [ ! -d "$cgroup" ] || return 1; done <pods; }
let_the_kubelet_finish() {
    [ -z "$KUBELET_VERSION" ] && [ -n "$CONTROL_PLANE" ] || return 0
    within 10 pods_are_gone
    # Its housekeeping can get there first, and takes the pod's folder too. The rest of the work
    # then waits for its next look at the containers, which comes every second.
    uid=$(sed -n '$s/.*pod\([0-9a-f]*\).*/\1/p' pods)
    if [ -n "$uid" ] && [ -d "/var/lib/kubelet/pods/$uid/volumes" ]; then sleep 0.2; else sleep 1.5; fi
}
