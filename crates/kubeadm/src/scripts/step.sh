# One step on one host: save, stop, swap, start, prove. systemd runs it, and runs it again if it is
# killed or the host reboots. It ends with the change proved or with the earlier state put back.
#
# The file `phase` says how far it got:
#   (none)     nothing has been touched
#   changing   files are being changed: a second start reverts
#   starting   everything is in place: a second start proves it, or reverts
#   reverting  a second start reverts again
#   finished   only the clearing up is left
#
# In (the file `settings`): NODE, PATIENCE, KUBEADM, POD_LOGS, FILES to save, and
#   for a kubelet:        KUBELET_VERSION, KUBELET_HEALTH, BINARIES (lines of staged=installed)
#   for a control plane:  CONTROL_PLANE (lines of "component URL version"), API_PORT, FIREWALL,
#                         ETCD_MARK, ETCD_AUTHORITY, ETCD_CERTIFICATE, ETCD_KEY, RENEW, ONE_WAY

MANIFESTS=/etc/kubernetes/manifests
COMPONENTS='etcd kube-apiserver kube-controller-manager kube-scheduler'

# --- Bookkeeping

enter() { echo "$1" >phase.new && sync phase.new && mv phase.new phase && sync .; }
doing() { echo "$*" | tee activity; }
seconds() { cut -d. -f1 /proc/uptime; }

# Records the first cause, with standard input as its evidence.
fail() {
    if [ -s cause ]; then echo "$*"; else { echo "$*" && tail -n 15; } >cause; fi
    return 1
}

# attempt WHAT COMMAND...: a failure's output becomes the cause.
attempt() {
    what=$1
    shift
    "$@" >output 2>&1 || fail "cannot $what" <output
}

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
    limit=$(($(seconds) + $1))
    shift
    until "$@"; do
        [ "$(seconds)" -lt "$limit" ] || return 1
        sleep 0.1
    done
}

# each LINES COMMAND: runs the command on every line.
each() {
    printf '%s\n' "$1" | while IFS= read -r line; do
        [ -z "$line" ] || "$2" "$line" || return 1
    done
}

# --- Files

# Replaces a file in one move. The kubelet ignores names that start with a dot.
put() {
    beside=${2%/*}/.${2##*/}.funicular
    rm -f "$beside"
    if ! { cp -a "$1" "$beside" && sync "$beside" && mv -f "$beside" "$2"; }; then
        rm -f "$beside"
        return 1
    fi
    if command -v restorecon >/dev/null; then restorecon "$2"; fi
    sync "${2%/*}"
}

save_file() { [ ! -e "$1" ] || { mkdir -p "saving${1%/*}" && cp -pL "$1" "saving$1"; }; }
# A binary is only ever replaced, never written to, so a link keeps it.
save_binary() {
    path=${1#*=}
    mkdir -p "saving${path%/*}" && { ln "$path" "saving$path" 2>/dev/null || cp -a "$path" "saving$path"; }
}
save_manifest() { save_file "$MANIFESTS/${1%% *}.yaml"; }

save() {
    each "$FILES" save_file && each "$BINARIES" save_binary && each "$CONTROL_PLANE" save_manifest &&
        find saving ! -type l -exec sync {} + && mv saving undo
}

install_binary() { put "${1%%=*}" "${1#*=}"; }
restore_file() { [ ! -e "undo$1" ] && [ ! -L "undo$1" ] || cmp -s "undo$1" "$1" || put "undo$1" "$1"; }
restore_binary() { restore_file "${1#*=}"; }

# Manifests are ours if there are new ones in the folder named, and otherwise the saved ones.
write_manifests() {
    touch written
    for component in $COMPONENTS; do
        source=$1/$component.yaml
        [ -f "$source" ] || source=undo$MANIFESTS/$component.yaml
        put "$source" "$MANIFESTS/$component.yaml" || return 1
    done
}

# --- The control plane

# Turns new connections from other machines away, so that balancers send them elsewhere.
rule() {
    "$FIREWALL" -w 10 "$1" INPUT ! -i lo -p tcp --dport "$API_PORT" --syn \
        -m comment --comment funicular -j REJECT --reject-with tcp-reset
}
leave_service() { [ -z "$FIREWALL" ] || rule -C 2>/dev/null || rule -I; }
enter_service() { while [ -n "$FIREWALL" ] && rule -C 2>/dev/null; do rule -D || return 1; done; }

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
get() { curl --silent --show-error --globoff --noproxy '*' --max-time 3 "$@"; }
api_port_is_closed() {
    get --insecure --output /dev/null "$(url_of kube-apiserver)/livez" 2>/dev/null
    [ $? = 7 ]
}

stop_control_plane() {
    doing "stopping the API server"
    rm -f "$MANIFESTS/kube-apiserver.yaml" "$MANIFESTS/kube-controller-manager.yaml" \
        "$MANIFESTS/kube-scheduler.yaml"
    # It closes its port when it has finished serving, and then open watches keep it alive for
    # half a minute. A second is left for the requests that it had already accepted.
    within 90 api_port_is_closed
    sleep 1
    end kube-apiserver 0 && end kube-controller-manager 10 && end kube-scheduler 10 || return 1

    # Only now: an API server that outlives its etcd hangs every request it is sent.
    doing "stopping etcd"
    rm -f "$MANIFESTS/etcd.yaml"
    end etcd 60 || return 1
    # The kubelet holds a new static pod back for 10 s or more if it has not yet finished with the
    # old one of the same name.
    sleep 2
}

ask() {
    if [ "$1" = etcd ]; then
        get --fail --cacert "$ETCD_AUTHORITY" --cert "$ETCD_CERTIFICATE" --key "$ETCD_KEY" "$2"
    else
        get --fail --insecure --cert admin.pem "$2"
    fi
}

# Prints the version that a component reports, if it is healthy.
healthy_version() {
    case $1 in
    etcd) ask etcd "$2/health" | grep -q '"health":"true"' &&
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

last_words() {
    logs_of "$1" | tail -n 2 | xargs -r cat | cut -d' ' -f4- | grep . ||
        journalctl --quiet --output cat --unit kubelet --lines 500 | grep -F "$1" | tail -n 5
}

# prove_component "COMPONENT URL VERSION": any version will do while reverting.
prove_component() {
    # shellcheck disable=SC2086 # The line is three plain words.
    set -- $1
    doing "waiting for $1"
    deadline=$(($(seconds) + PATIENCE))
    first=''
    until running=$(healthy_version "$1" "$2" 2>output) && [ -n "$running" ]; do
        start=$(logs_of "$1" | sed -n '$s|.*/\([0-9]*\)\.log$|\1|p')
        first=${first:-$start}
        if [ -n "$start" ] && [ $((start - first)) -ge 2 ]; then
            sleep 1
            last_words "$1" | fail "$1 keeps crashing ($(image_of "$1"))"
            return 1
        elif [ "$(seconds)" -ge "$deadline" ]; then
            { last_words "$1"; cat output; } | fail "$1 is not healthy after ${PATIENCE}s ($(image_of "$1"))"
            return 1
        fi
        sleep 0.2
    done
    [ "$(cat phase)" != reverting ] || return 0
    if [ "$1" = etcd ] && [ -n "$ONE_WAY" ]; then touch no-return && sync .; fi
    [ "$3" = any ] || [ "$running" = "$3" ] ||
        fail "$1 reports version $running, not $3 ($(image_of "$1"))" </dev/null
}

image_of() { sed -n 's/^ *image: */image /p' "$MANIFESTS/$1.yaml" | head -n 1; }

prove_control_plane() {
    for field in client-certificate-data client-key-data; do
        sed -n "s/^ *$field: *//p" /etc/kubernetes/admin.conf | head -n 1 | base64 -d
    done >admin.pem
    each "$CONTROL_PLANE" prove_component
}

# --- The kubelet

kubelet_process() { systemctl show --property MainPID --value kubelet; }
kubelet_has_settled() {
    [ "$(kubelet_process)" != "$1" ] || get --fail --output /dev/null "$KUBELET_HEALTH" 2>/dev/null
}

restart_kubelet() {
    doing "restarting the kubelet"
    attempt "restart the kubelet" systemctl restart kubelet && prove_kubelet
}

prove_kubelet() {
    pid=$(kubelet_process)
    # A kubelet that exits has failed, whatever systemd does next.
    if [ "$pid" = 0 ] || ! within "$PATIENCE" kubelet_has_settled "$pid" || [ "$(kubelet_process)" != "$pid" ]; then
        journalctl --sync
        journalctl --quiet --output cat --unit kubelet --lines 15 | fail "the kubelet does not become healthy"
        return 1
    fi
    running=$("/proc/$pid/exe" --version | sed 's/.* v\([0-9.]*\).*/\1/')
    [ "$(cat phase)" = reverting ] || [ "$running" = "$KUBELET_VERSION" ] ||
        fail "the kubelet reports version $running, not $KUBELET_VERSION" </dev/null
}

# --- The step

change() {
    doing "saving what will change"
    attempt "save the files that would change" save && enter changing || return 1
    if [ -n "$RENEW" ]; then
        doing "renewing certificates"
        attempt "renew the certificates" "$KUBEADM" certs renew all --config kubeadm.yaml || return 1
    fi
    if [ -n "$KUBELET_VERSION" ]; then
        doing "installing $KUBELET_VERSION"
        attempt "upgrade the kubelet's configuration" timeout "$PATIENCE" \
            "$KUBEADM" upgrade node --skip-phases preflight,control-plane,addon &&
            attempt "install the binaries" each "$BINARIES" install_binary || return 1
    fi
    [ -z "$CONTROL_PLANE" ] || attempt "turn connections away" leave_service || return 1

    touch stopped && sync . || return 1
    [ -z "$CONTROL_PLANE" ] || stop_control_plane || return 1
    # A new kubelet may restart every static pod at a moment of its own choosing, so it takes over
    # while they are down anyway.
    [ -z "$KUBELET_VERSION" ] || restart_kubelet || return 1
    [ -z "$CONTROL_PLANE" ] || attempt "write the manifests" write_manifests new || return 1
    enter starting
}

prove() {
    [ -z "$KUBELET_VERSION" ] || prove_kubelet || return 1
    [ -z "$CONTROL_PLANE" ] || prove_control_plane
}

# Goes on after a failure: whatever can be put back is.
revert() {
    enter reverting
    doing "putting the earlier state back"
    whole=true
    if [ -f stopped ] && [ -n "$CONTROL_PLANE" ]; then
        leave_service
        stop_control_plane
    fi
    each "$FILES" restore_file || whole=false
    each "$BINARIES" restore_binary || whole=false
    if [ -f stopped ]; then
        [ -z "$KUBELET_VERSION" ] || restart_kubelet || whole=false
        [ -z "$CONTROL_PLANE" ] || { write_manifests undo && prove_control_plane; } || whole=false
    fi
    $whole
}

# finish OUTCOME: done, reverted, or broken.
finish() {
    enter_service || exit
    { echo v1 && cat id && echo "$1" && cat cause 2>/dev/null; } >"$ROOT/last-step.new"
    sync "$ROOT/last-step.new" && mv "$ROOT/last-step.new" "$ROOT/last-step" || exit
    if [ "$1" = broken ]; then
        rm -rf "$ROOT/undo" && mv undo "$ROOT/undo"
    fi
    enter finished
    clear_up
}

go_back() {
    if [ ! -f no-return ] && revert; then finish reverted; else finish broken; fi
}

clear_up() {
    rm -rf "$STEP.old" "$GO"
    mv "$STEP" "$STEP.old"
    rm -rf "$STEP.old" "/etc/systemd/system/$UNIT" "/etc/systemd/system/multi-user.target.wants/$UNIT"
    systemctl daemon-reload
    exit 0
}

main() {
    set -u
    umask 077
    export LC_ALL=C PATH="$PATH:/opt/bin"
    exec 9>"$ROOT/lock"
    flock 9
    cd "$STEP" || exit
    # shellcheck source=/dev/null
    . ./settings
    case $(cat phase 2>/dev/null) in
    '')
        # Quorum was proved just before the launch. That proof is worth nothing now.
        rm "$GO" 2>/dev/null || fail "the step was interrupted before it began" </dev/null || finish reverted
        if change && prove; then finish 'done'; elif [ -f phase ]; then go_back; else finish reverted; fi
        ;;
    starting) if prove; then finish 'done'; else go_back; fi ;;
    finished) clear_up ;;
    *)
        fail "the step was killed, or the host rebooted" </dev/null
        go_back
        ;;
    esac
}

main
