# Taking a control plane out of service, and stopping it.

# Turns new connections from other machines away, so that balancers send them elsewhere.
rule() {
    "$FIREWALL" -w 10 "$1" INPUT ! -i lo -p tcp --dport "$API_PORT" --syn \
        -m comment --comment funicular -j REJECT --reject-with tcp-reset
}
leave_service() { [ -z "$FIREWALL" ] || rule -C 2>/dev/null || rule -I; }
enter_service() {
    while [ -n "$FIREWALL" ]; do
        rule -C 2>/dev/null
        # Only status 1 means that there is no such rule. A busy lock, say, proves nothing.
        case $? in 0) rule -D || return 1 ;; 1) return 0 ;; *) return 1 ;; esac
    done
}

# Pods may run programs of the same names, so only the host's network counts, and only our etcd.
processes() {
    for pid in $(pgrep --exact --ns 1 --nslist net "$(printf %.15s "$1")"); do
        if [ "$1" != etcd ] || grep -qszxF -e "$ETCD_MARK" "/proc/$pid/cmdline"; then echo "$pid"; fi
    done
}
is_gone() { [ -z "$(processes "$1")" ]; }
end() {
    within "$2" is_gone "$1" && return
    processes "$1" | xargs -r kill -KILL
    within 30 is_gone "$1" || fail "$1 does not stop" </dev/null
}

url_of() { printf '%s\n' "$CONTROL_PLANE" | sed -n "s/^$1 \([^ ]*\) .*/\1/p"; }
api_port_is_closed() {
    get --insecure --output /dev/null "$(url_of kube-apiserver)/livez" 2>/dev/null
    [ $? = 7 ]
}

stop_api_server() {
    doing "stopping the API server"
    rm -f "$MANIFESTS/kube-apiserver.yaml" "$MANIFESTS/kube-controller-manager.yaml" \
        "$MANIFESTS/kube-scheduler.yaml"
    # It closes its port when it has finished serving, and then open watches keep it alive for
    # half a minute. A second is left for the requests that it had already accepted.
    within 90 api_port_is_closed
    sleep 1
    end kube-apiserver 0 && end kube-controller-manager 10 && end kube-scheduler 10
}

# Only after the API server: one that outlives its etcd hangs every request that it is sent.
stop_etcd() {
    doing "stopping etcd"
    rm -f "$MANIFESTS/etcd.yaml"
    end etcd 60
}

# The kubelet holds a new static pod back for 10 s or more if it has not yet finished with the old
# one of the same name.
let_the_kubelet_finish() { sleep 2; }
