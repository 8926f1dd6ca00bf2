# Asking the control plane's processes whether they are healthy, and what they are.

# ask COMPONENT URL [OPTION...]
ask() {
    if [ "$1" = etcd ]; then
        get --fail --cacert "$ETCD_AUTHORITY" --cert "$ETCD_CERTIFICATE" --key "$ETCD_KEY" "$2"
    else
        shift
        get --fail --insecure --cert admin.pem "$@"
    fi
}

read_credentials() {
    for field in client-certificate-data client-key-data; do
        sed -n "s/^ *$field: *//p" /etc/kubernetes/admin.conf | head -n 1 | base64 -d
    done >admin.pem
}

member_is_healthy() { ask etcd "$1/health" | grep -q '"health":"true"'; }
peers_are_healthy() { each "$ETCD_PEERS" member_is_healthy; }
quorum_needs_its_member() {
    member=${ETCD_URL:-$(url_of etcd)}
    [ -n "$member" ] && member_is_healthy "$member" 2>/dev/null && ! peers_are_healthy
}
spare_the_member() { echo "etcd was left running as it is, because the quorum needs it" >>cause; }

# funicular proved quorum before the launch, but that may be minutes ago by now.
prove_peers() {
    within 20 peers_are_healthy 2>output ||
        tail -n 1 output | fail "another etcd member is not healthy, so this one must not stop"
}

# Prints the version that a component reports, if it is healthy.
healthy_version() {
    case $1 in
    etcd) member_is_healthy "$2" &&
        ask etcd "$2/version" | sed -n 's/.*"etcdserver":"\([0-9.]*\).*/\1/p' ;;
    kube-apiserver) ask "$1" "$2/readyz" >/dev/null &&
        ask "$1" "$2/version" | sed -n 's/.*"gitVersion": *"v\([0-9.]*\).*/\1/p' ;;
    *) ask "$1" "$2/healthz" >/dev/null &&
        ask "$1" "$2/metrics" | sed -n 's/^kubernetes_build_info.*git_version="v\([0-9.]*\).*/\1/p' ;;
    esac
}

# One log for each start of a component since its manifest was written, oldest first.
logs_of() {
    find "$POD_LOGS/kube-system_$1-${NODE}_"*"/$1" -name '*.log' -newer written 2>/dev/null | sort -V
}

starts_of() { logs_of "$1" | sed 's|.*/\([0-9]*\)\.log$|\1|'; }

# One of its lines repeats every flag and variable of a container.
kubelet_on() {
    journalctl --quiet --output cat --unit kubelet --lines 2000 | grep -F "$1" | grep -vF -e '&Container{' -e BackOff
}

# Indented lines are usage texts and stack traces, which would crowd out the cause. Of a container
# that never ran, only the kubelet can speak.
last_words() {
    logs_of "$1" | tail -n 2 | xargs -r cat | cut -d' ' -f4- | grep '^[^[:space:]]' ||
        kubelet_on "$1" | sed -n 's/.*"Error syncing pod[^"]*" err=//p' | uniq | tail -n 3 | grep . ||
        kubelet_on "$1" | tail -n 5
}

# prove_component "COMPONENT URL VERSION": any version will do while reverting.
prove_component() {
    # shellcheck disable=SC2086 # The line is three plain words.
    set -- $1
    doing "waiting for $1"
    deadline=$(($(centiseconds) + PATIENCE * 100))
    first='' looks=0
    until running=$(healthy_version "$1" "$2" 2>output) && [ -n "$running" ]; do
        sleep 0.25
        # Looking costs processor time that a starting control plane needs.
        looks=$((looks + 1))
        [ $((looks % 4)) = 0 ] || continue
        start=$(starts_of "$1" | tail -n 1)
        # The others may have crashed for want of etcd, before their turn came.
        [ "$1" != etcd ] || first=${first:-$(starts_of etcd | head -n 1)}
        first=${first:-$start}
        if [ -n "$start" ] && [ $((start - first)) -ge 2 ]; then
            sleep 1
            last_words "$1" | fail "$1 keeps crashing ($(image_of "$1"))"
            return 1
        elif is_later_than "$deadline"; then
            { last_words "$1"; cat output; } | fail "$1 is not healthy after ${PATIENCE}s ($(image_of "$1"))"
            return 1
        fi
    done
    [ "$(cat phase)" != reverting ] || return 0
    if [ "$1" = etcd ] && [ -n "$ONE_WAY" ]; then touch no-return && sync .; fi
    [ "$3" = any ] || [ "$running" = "$3" ] ||
        fail "$1 reports version $running, not $3 ($(image_of "$1"))" </dev/null
}

image_of() { sed -n 's/^ *image: */image /p' "$MANIFESTS/$1.yaml" | head -n 1; }

prove_control_plane() {
    read_credentials
    each "$CONTROL_PLANE" prove_component || return 1
    # A lone control plane had no other server to ask.
    release_leases "$(url_of kube-apiserver)"
}
