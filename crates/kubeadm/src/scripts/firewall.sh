# Firewall rules that carry our name, so that ours and only ours are removed.
# In: FIREWALL (iptables or ip6tables), TAG.

# rule -I|-A TABLE CHAIN MATCH...
rule() {
    place=$1 table=$2 chain=$3
    shift 3
    "$FIREWALL" -w 10 -t "$table" "$place" "$chain" -p tcp -m comment --comment "$TAG" "$@"
}

# Lets redirected connections through to ADDRESS PORT, and brings the replies back this way. The
# filter rule goes last, so that the owner's and the network plugin's decide first. It admits only
# the first packet: a connection outlives our rules, so the host's own must let the rest through.
open_path_to() {
    rule -I nat POSTROUTING -d "$1" --dport "$2" -m conntrack --ctstate DNAT -j MASQUERADE &&
        rule -A filter FORWARD -d "$1" --dport "$2" --syn -m conntrack --ctstate DNAT -j ACCEPT
}

# redirect CHAIN ADDRESS PORT MATCH...
redirect() {
    hook=$1
    case $2 in *:*) to="[$2]:$3" ;; *) to=$2:$3 ;; esac
    shift 3
    rule -I nat "$hook" "$@" -j DNAT --to-destination "$to"
}

# remove_rules TABLE CHAIN. A list that fails is not an empty list.
remove_rules() {
    rules=$("$FIREWALL" -w 10 -t "$1" -S "$2") || return 1
    printf '%s\n' "$rules" | sed -n '/ --comment funicular\(_trial\)\{0,1\}\( \|$\)/s/^-A/-D/p' |
        xargs -r -L 1 "$FIREWALL" -w 10 -t "$1"
}

# Connections that were forwarded stay so until they end.
stop_forwarding() {
    remove_rules nat PREROUTING && remove_rules nat OUTPUT && remove_rules nat POSTROUTING &&
        remove_rules filter FORWARD
}
