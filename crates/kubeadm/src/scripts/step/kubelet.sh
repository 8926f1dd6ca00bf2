# Restarting the kubelet, and proving it.

kubelet_process() { systemctl show --property MainPID --value kubelet; }
kubelet_has_settled() {
    [ "$(kubelet_process)" != "$1" ] || get --fail --output /dev/null "$KUBELET_HEALTH" 2>/dev/null
}

upgrade_node_with() {
    # shellcheck disable=SC2086 # Split into words on purpose.
    timeout "$PATIENCE" "$1" upgrade node $NODE_PHASES
}

stop_kubelet() {
    touch restarted && sync . && attempt "stop the kubelet" systemctl stop kubelet
}

start_kubelet() {
    doing "starting the kubelet"
    [ "$(systemctl show --property NeedDaemonReload --value kubelet)" = no ] || systemctl daemon-reload
    attempt "start the kubelet" systemctl start kubelet
}

prove_kubelet() {
    pid=$(kubelet_process)
    # A kubelet that exits has failed, whatever systemd does next.
    if [ "$pid" = 0 ] || ! within "$PATIENCE" kubelet_has_settled "$pid" || [ "$(kubelet_process)" != "$pid" ]; then
        journalctl --sync
        journalctl --quiet --output cat --unit kubelet --lines 200 | tac | sed '/^Started /q' | tac |
            fail "the kubelet does not become healthy"
        return 1
    fi
    running=$("/proc/$pid/exe" --version | sed 's/.* v\([0-9.]*\).*/\1/')
    [ "$(cat phase)" = reverting ] || [ "$running" = "$KUBELET_VERSION" ] ||
        fail "the kubelet reports version $running, not $KUBELET_VERSION" </dev/null
}
