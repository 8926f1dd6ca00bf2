# A member of etcd that systemd runs.

etcd_process() { systemctl show --property MainPID --value etcd; }
# Its unit counts as started only once it has joined, and a start that never ends must not hold us.
restart_etcd() {
    doing "restarting etcd"
    attempt "stop etcd" systemctl stop etcd && attempt "start etcd" systemctl start --no-block etcd
}

change_member() {
    doing "installing etcd $ETCD_VERSION"
    # What cannot be proved now could not be afterwards.
    attempt "ask etcd with its own certificate" member_is_healthy "$ETCD_URL" || return 1
    attempt "copy the binaries" each "$BINARIES" copy_binary && prove_peers && touch stopped && sync . &&
        attempt "install the binaries" each "$BINARIES" install_binary && restart_etcd
}

member_has_settled() { [ "$(etcd_process)" != "$1" ] || member_is_healthy "$ETCD_URL" 2>/dev/null; }
member_has_started() { pid=$(etcd_process) && [ "$pid" != 0 ]; }
prove_member() {
    doing "waiting for etcd"
    if ! within 20 member_has_started || ! within "$PATIENCE" member_has_settled "$pid" || [ "$(etcd_process)" != "$pid" ]; then
        journalctl --sync
        journalctl --quiet --output cat --unit etcd --lines 15 | fail "etcd does not become healthy"
        return 1
    fi
    [ "$(cat phase)" != reverting ] || return 0
    if [ -n "$ONE_WAY" ]; then touch no-return && sync .; fi
    running=$(healthy_version etcd "$ETCD_URL")
    [ "$running" = "$ETCD_VERSION" ] || fail "etcd reports version $running, not $ETCD_VERSION" </dev/null
}

# After its binaries have been put back.
revert_member() {
    if quorum_needs_its_member; then spare_the_member; else restart_etcd && prove_member; fi
}
