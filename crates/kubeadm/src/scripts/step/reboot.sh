# Rebooting in the middle of a step, and proving that the host is a node again.
# In: REBOOT (no, if-required or yes), and the ROUND of `nodes reboot` that this is part of.

# Seconds for a balancer's health checks to notice that nothing listens any more, twice over.
NOTICE=5
KUBELETS_LOGIN=/etc/kubernetes/kubelet.conf

boot_id() { cat /proc/sys/kernel/random/boot_id; }
# Where the system cannot say, it is taken to need one.
must_reboot() { [ "$REBOOT" = yes ] || { [ "$REBOOT" = if-required ] && [ "$(needs_reboot)" != no ]; }; }
has_rebooted_since() { [ -f "$1" ] && [ "$(cat "$1")" != "$(boot_id)" ]; }

# While the host forwards, a balancer takes it for healthy, and would find it silent from one moment
# to the next. So it refuses for a while first, and then resets what it still forwards.
leave_the_balancer() {
    [ "$TURN_AWAY" != none ] || return 0
    doing "letting the balancer notice"
    if [ "$TURN_AWAY" = forward ]; then
        stop_forwarding && sleep $NOTICE &&
            rule -I filter FORWARD -m conntrack --ctstate DNAT --ctorigdstport "$API_PORT" -j REJECT --reject-with tcp-reset
    fi
    sleep $NOTICE
}

# reboot_after MARK: returns at once if the host has rebooted since that file was written, and
# otherwise only if it does not go down.
reboot_after() {
    if ! has_rebooted_since "$1"; then
        [ -z "$CONTROL_PLANE" ] || leave_the_balancer
        doing "rebooting"
        sync
        attempt "reboot" systemctl reboot && sleep "$PATIENCE"
        fail "the host did not reboot" </dev/null
        return 1
    fi
    [ -z "$CONTROL_PLANE" ] || leave_service
    start_kubelet || return 1
    doing "back from its reboot; waiting for the kubelet"
    # At a boot, it may exit a few times before its runtime is up.
    within "$PATIENCE" get --fail --output /dev/null "$KUBELET_HEALTH" 2>/dev/null
    return 0
}

login_field() { sed -n "s/^ *$1: *//p" $KUBELETS_LOGIN | head -n 1; }
# Prints one of the kubelet's credentials, whether it stands in that file or is named there.
login_part() {
    if [ -n "$(login_field "$1")" ]; then cat "$(login_field "$1")"; else login_field "$1-data" | base64 -d; fi
}
node_is_ready() {
    login_part certificate-authority >authority.pem && { login_part client-certificate && login_part client-key; } >kubelet.pem &&
        get --fail --cacert authority.pem --cert kubelet.pem "$(login_field server)/api/v1/nodes/$NODE" >node.json &&
        tr -d ' \n' <node.json | grep -F "\"bootID\":\"$(boot_id)\"" | grep -qF '"type":"Ready","status":"True"' && return
    sleep 1
    false
}

# The host asks for itself, so that it can put itself back even if it has cut itself off.
prove_node() {
    doing "waiting for the node to be Ready"
    within "$PATIENCE" node_is_ready 2>output && return
    { sed -n '/"type": "Ready"/,/}/s/^ *"message": //p' node.json 2>/dev/null; tail -n 1 output; } |
        fail "the node is not Ready after ${PATIENCE}s"
}

record_reboot() { echo "$ROUND" >round && place round "$MACHINES/last-reboot"; }
