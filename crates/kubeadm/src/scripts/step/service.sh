# Taking an API server out of service before it stops, and putting it back.

export TAG=funicular

# Prints "address port" of another API server that is ready.
ready_peer() {
    printf '%s\n' "$API_PEERS" | while read -r url address port; do
        if ask kube-apiserver "$url/readyz" >/dev/null 2>&1; then echo "$address $port" && break; fi
    done | grep .
}

# Root's own connections to this host are left alone: the kubelet and the controllers must reach
# this very server or none. A local balancer does not run as root.
forward_to() {
    here="--dport $API_PORT -m addrtype --dst-type LOCAL"
    # shellcheck disable=SC2086 # Split into words on purpose.
    open_path_to "$1" "$2" && redirect PREROUTING "$1" "$2" $here &&
        redirect OUTPUT "$1" "$2" $here -m owner ! --uid-owner 0 ! -d "$LOOPBACK" || return 1
    if [ -n "$SHARED_ADDRESS" ]; then
        # shellcheck disable=SC2086
        redirect OUTPUT "$1" "$2" $here -d "$SHARED_ADDRESS" || return 1
    fi
    # For the pods of this host, kube-proxy would pick a server after our other rules had passed.
    [ -z "$SERVICE_ADDRESS" ] || {
        redirect PREROUTING "$1" "$2" -d "$SERVICE_ADDRESS" --dport 443 &&
            redirect OUTPUT "$1" "$2" -d "$SERVICE_ADDRESS" --dport 443
    }
}

refuse() { rule -I filter INPUT ! -i lo --dport "$API_PORT" --syn -j REJECT --reject-with tcp-reset; }

# The mark is in memory, like the rules.
leave_service() {
    [ "$TURN_AWAY" != none ] && [ ! -f "$GO.away" ] || return 0
    if [ "$TURN_AWAY" = forward ] && peer=$(ready_peer); then
        forward_to "${peer% *}" "${peer#* }" || return 1
    else
        refuse || return 1
    fi
    centiseconds >"$GO.away"
}

# A connection that was made just before the rule may not have sent its request yet, and a server
# that has been told to stop would refuse it.
let_new_connections_speak() {
    [ ! -f "$GO.away" ] || within 2 is_later_than $(($(cat "$GO.away") + 100))
}

enter_service() {
    rm -f "$GO.away"
    [ "$TURN_AWAY" != none ] || return 0
    remove_rules filter INPUT && { [ "$TURN_AWAY" != forward ] || stop_forwarding; }
}
