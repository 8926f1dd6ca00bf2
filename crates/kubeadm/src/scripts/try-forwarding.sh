# Forwards the connections that PEER makes from PORTS, and no others, back to PEER's own API server.
# Prints "works" once that server has answered one with data. In: API_PORT, PEER, PEER_PORT, PORTS.
[ ! -d "$STEP" ] || die "a step is under way on this host"
export TAG=funicular_trial
trap stop_forwarding EXIT
trap 'exit 1' HUP INT PIPE TERM
stop_forwarding
open_path_to "$PEER" "$PEER_PORT" &&
    rule -I filter FORWARD -s "$PEER" --sport "$PEER_PORT" --dport "$PORTS" --tcp-flags PSH PSH &&
    redirect PREROUTING "$PEER" "$PEER_PORT" -s "$PEER" --sport "$PORTS" --dport "$API_PORT" \
        -m addrtype --dst-type LOCAL || exit 0
looks=0
while [ $looks -lt 50 ]; do
    # The first column counts packets.
    if "$FIREWALL" -w 10 -nvx -L FORWARD | grep -q "^ *[1-9].*spt:$PEER_PORT dpts:.*$TAG\|^ *[1-9].*$TAG.*spt:$PEER_PORT dpts:"; then
        echo works
        break
    fi
    looks=$((looks + 1))
    sleep 0.1
done
