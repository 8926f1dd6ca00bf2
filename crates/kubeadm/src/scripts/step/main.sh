# One step on one host: save, stop, swap, start, prove. systemd runs it, and runs it again if it is
# killed or the host reboots. It ends with the change proved or with the earlier state put back.
#
# The file `phase` says how far it got, and so what a second start does:
#   (none)                   nothing has been touched; give up
#   changing, reverting      revert; with the file `returning`, only its reboot and its proof are left
#   starting                 everything is in place; prove it, or revert. With the file `rebooting`,
#                            a reboot comes first
#   done, reverted, broken   only the clearing up is left
#
# In (the file `settings`): NODE, PATIENCE, KUBEADM, POD_LOGS, FILES to save, TURN_AWAY, and
#   for a kubelet:        KUBELET_VERSION, KUBELET_HEALTH, BINARIES (lines of staged=installed),
#                         KUBEADMS to run with NODE_PHASES, the STAGED folder to clear, and the
#                         PACKAGES to install afterwards
#   for an etcd service:  ETCD_VERSION, ETCD_URL, BINARIES, STAGED, ONE_WAY, ETCD_PEERS and its credentials
#   for a control plane:  CONTROL_PLANE (lines of "component URL version"), RENEW, LEADS_AS,
#                         API_PORT, API_PEERS (lines of "URL address port"),
#                         FIREWALL, LOOPBACK, SERVICE_ADDRESS, SHARED_ADDRESS,
#                         ETCD_MARK, ETCD_PEERS, ETCD_AUTHORITY, ETCD_CERTIFICATE, ETCD_KEY,
#                         STOPS_ETCD, and ONE_WAY for the last etcd member to get a new minor
#   for the host itself:  what `machine.sh` and `reboot.sh` say. If that disrupts it, the kubelet
#                         restarts too, so KUBELET_VERSION is set even without new BINARIES, and
#                         ETCD_URL where systemd runs a member

change() {
    doing "saving what will change"
    [ -z "$MACHINE" ] || attempt "save its configuration" save_machine || return 1
    boot_id >booted && attempt "save the files that would change" save && enter changing || return 1
    if [ -n "$ETCD_VERSION" ]; then
        change_member && enter starting
        return
    fi
    # Nobody notices forwarding, so it starts early, and the server has gone quiet by its stop.
    [ "$TURN_AWAY" != forward ] || attempt "forward connections" leave_service || return 1
    if [ -n "$RENEW" ]; then
        doing "renewing certificates"
        attempt "renew the certificates" "$KUBEADM" certs renew all --config kubeadm.yaml || return 1
    fi
    if [ -n "$BINARIES" ]; then
        doing "installing $KUBELET_VERSION"
        attempt "upgrade the kubelet's configuration" each "$KUBEADMS" upgrade_node_with &&
            attempt "copy the binaries" each "$BINARIES" copy_binary || return 1
    fi
    if [ -n "$CONTROL_PLANE" ]; then
        prove_peers && attempt "turn connections away" leave_service || return 1
    fi

    touch stopped && sync . || return 1
    [ -z "$CONTROL_PLANE" ] || stop_api_server || return 1
    [ -z "$STOPS_ETCD" ] || { prove_peers && stop_etcd; } || return 1
    # A new kubelet may restart every static pod at a moment of its own choosing, so it takes over
    # while they are down anyway.
    if [ -n "$KUBELET_VERSION" ]; then
        stop_kubelet && attempt "install the binaries" each "$BINARIES" install_binary || return 1
    fi
    let_the_kubelet_finish
    [ -z "$MACHINE" ] || change_machine || return 1
    # A member that systemd runs is still up, and packages may have taken long.
    [ -z "$ETCD_URL" ] || prove_peers || return 1
    if must_reboot; then
        boot_id >rebooting && sync rebooting || return 1
    elif [ -n "$MACHINE" ]; then
        take_effect || return 1
    fi
    [ -z "$CONTROL_PLANE" ] || attempt "write the manifests" write_manifests new || return 1
    [ -z "$KUBELET_VERSION" ] || [ -f rebooting ] || start_kubelet || return 1
    enter starting
}

prove() {
    [ ! -f rebooting ] || reboot_after rebooting || return 1
    [ -z "$ETCD_VERSION" ] || prove_member || return 1
    [ -z "$KUBELET_VERSION" ] || prove_kubelet || return 1
    [ -z "$CONTROL_PLANE" ] || prove_control_plane || return 1
    [ -z "$MACHINE" ] || prove_machine || return 1
    [ -z "$MACHINE$ROUND" ] || prove_node
}

# What has been proved stays, even if its packages cannot be installed.
conclude() {
    [ -z "$MACHINE" ] || attempt "record its configuration" record_machine
    [ -z "$ROUND" ] || attempt "record its reboot" record_reboot
    if [ -n "$PACKAGES" ]; then
        doing "installing the packages"
        attempt "install the packages" install_packages
    fi
    finish 'done'
}

# Goes on after a failure: whatever can be put back is.
revert() {
    enter reverting
    doing "putting the earlier state back"
    # shellcheck disable=SC2034 # `doing` reads it.
    reverting=yes
    whole=true
    [ ! -f returning ] || { prove_return; return; }
    if [ -f stopped ] && [ -n "$CONTROL_PLANE" ]; then
        leave_service
        stop_api_server
        if [ -z "$STOPS_ETCD" ]; then :; elif quorum_needs_its_member; then spare_the_member; else stop_etcd; fi
        let_the_kubelet_finish
    fi
    # kubeadm restarts the kubelet itself when it changes this file.
    cmp -s undo/etc/kubernetes/kubelet.conf /etc/kubernetes/kubelet.conf || touch restarted
    each_regardless "$FILES" restore_file || whole=false
    each_regardless "$BINARIES" restore_binary || whole=false
    if [ -n "$ETCD_VERSION" ] && [ -f stopped ]; then revert_member || whole=false; fi
    if [ -f machine-changed ]; then
        revert_machine || whole=false
        # It has started with the new files, so only another start is sure to undo them.
        if [ "$REBOOT" = no ] || ! has_rebooted_since booted; then
            :
        elif quorum_needs_its_member; then
            echo "it has its earlier files, but was not rebooted with them: the quorum needs its member of etcd" >>cause
            whole=false
        else
            stop_kubelet
            [ -z "$CONTROL_PLANE" ] || write_manifests undo || whole=false
            $whole || touch incomplete
            boot_id >returning && sync returning && prove_return
            return
        fi
    fi
    if [ -n "$KUBELET_VERSION" ] && [ -f restarted ]; then
        stop_kubelet && start_kubelet && prove_kubelet || whole=false
    fi
    if [ -f stopped ] && [ -n "$CONTROL_PLANE" ]; then
        write_manifests undo && prove_control_plane || whole=false
    fi
    [ ! -f machine-changed ] || prove_node || whole=false
    $whole
}

prove_return() {
    reboot_after returning && prove_kubelet && { [ -z "$CONTROL_PLANE" ] || prove_control_plane; } &&
        prove_node && [ ! -f incomplete ]
}

go_back() {
    if [ ! -f no-return ]; then
        if revert; then finish reverted; fi
        # The old etcd refuses data that the new minor has taken over. Then only the new can run.
        if [ -z "$ONE_WAY" ] || member_is_healthy "${ETCD_URL:-$(url_of etcd)}"; then
            :
        elif [ -n "$ETCD_VERSION" ]; then
            each "$BINARIES" copy_binary && each "$BINARIES" install_binary && restart_etcd
        else
            put new/etcd.yaml "$MANIFESTS/etcd.yaml"
        fi
    fi
    finish broken
}

# finish OUTCOME. If any of it fails, systemd starts the script again, and only this is repeated.
finish() {
    enter "$1"
    enter_service && each_regardless "$BINARIES" discard_copy || exit 1
    leave "$1"
}

main() {
    begin
    [ -z "$CONTROL_PLANE" ] || read_credentials
    phase=$(cat phase 2>/dev/null)
    case $phase in
    '')
        take_go_ahead || finish reverted
        if change && prove; then conclude; elif [ -f phase ]; then go_back; else finish reverted; fi
        ;;
    starting) if prove; then conclude; else go_back; fi ;;
    done | reverted | broken) finish "$phase" ;;
    *)
        [ -f returning ] || fail "the step was killed, or the host rebooted" </dev/null
        go_back
        ;;
    esac
}

main
