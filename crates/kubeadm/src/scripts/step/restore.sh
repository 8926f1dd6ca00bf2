# One of a restore's two steps on a member's host. Like `main.sh`, it ends without funicular.
#
#   unpack   a pod of etcd's own image turns WORK/etcd.db into WORK/data; nothing stops
#   switch   every member does this at once, and they wait for each other
#
# In (the file `settings`): JOB, NODE, PATIENCE, POD_LOGS, DATA, WORK within it, and
#   to unpack:  POD, the name in pod.yaml
#   to switch:  KEPT, for what is replaced; CONTROL_PLANE, API_PEERS (URLs), ETCD_PEERS, ETCD_MARK
#               and etcd's credentials; and all four manifests in new/
UNPACKER=$MANIFESTS/funicular-restore.yaml

pod_logs() { find "$POD_LOGS/kube-system_$POD-${NODE}_"*"/$1" -name "$2.log" 2>/dev/null | grep .; }
# The image has no shell to report with. But the kubelet starts the second container only after the
# first has succeeded, and the first again only after it has failed. While the API hangs, each start
# costs the kubelet a minute, so etcd's own last word counts too.
is_unpacked() { pod_logs unpacked '*' || pod_logs unpack 0 | xargs -r cat | grep 'restored snapshot'; } >/dev/null
pod_has_settled() { sleep 0.25 && { is_unpacked || pod_logs unpack '[1-9]*' >/dev/null; }; }

unpack() {
    doing "unpacking the snapshot"
    enter changing && rm -rf "$WORK/data" && attempt "write the pod that unpacks" put pod.yaml "$UNPACKER" || return 1
    within "$PATIENCE" pod_has_settled
    if ! is_unpacked; then
        {
            pod_logs unpack '*' | sort | head -n 1 | xargs -r cut -d' ' -f4- | grep . ||
                journalctl --quiet --output cat --unit kubelet --lines 500 | grep -F "$POD" | tail -n 5
        } | fail "etcd's image did not unpack the snapshot"
        return 1
    fi
    rm -f "$UNPACKER" "$WORK/etcd.db"
    attempt "hand the data to etcd's user" chown -R --reference "$DATA" "$WORK/data" && sync --file-system "$WORK"
}

# halt COMPONENT...: with the kubelet stopped. Their work is about to be discarded, so none is waited for.
halt() {
    for name; do
        rm -f "$MANIFESTS/$name.yaml"
        processes "$name" | xargs -r kill -TERM
    done
    for name; do end "$name" 3 || return 1; done
}
# No answer is not enough: a server without its etcd hangs.
is_closed() {
    get --insecure --output /dev/null "$1/livez" 2>/dev/null
    [ $? = 7 ]
}
halt_etcd() { halt etcd && { is_closed "$(url_of etcd)" || fail "something still listens on etcd's port" </dev/null; }; }

swap_data() {
    touch swapping && sync . && mkdir "$KEPT" && cp -a undo/. "$KEPT" &&
        { [ ! -e "$DATA/member" ] || mv -T "$DATA/member" "$KEPT/member"; } &&
        mv -T "$WORK/data/member" "$DATA/member" && sync "$DATA" "$KEPT"
}
# It only ever moves data, and is safe to repeat from any point of itself or of `swap_data`.
swap_back() {
    [ -e "$WORK/data/member" ] || mv -T "$DATA/member" "$WORK/data/member" || return 1
    [ ! -e "$KEPT/member" ] || mv -T "$KEPT/member" "$DATA/member" || return 1
    sync "$DATA" && rm -rf "$KEPT"
}

switch() {
    [ -d "$WORK/data/member" ] || fail "the unpacked snapshot is gone" </dev/null || return 1
    mkdir saving && attempt "save the manifests" save && enter changing || return 1
    doing "stopping the API server"
    stop_kubelet && halt kube-apiserver kube-controller-manager kube-scheduler || return 1
    doing "waiting for the other API servers to stop"
    within 120 each "$API_PEERS" is_closed || fail "another API server's port does not refuse connections" </dev/null || return 1
    doing "replacing etcd's data"
    halt_etcd && attempt "replace the data" swap_data && touch written &&
        attempt "write etcd's manifest" put new/etcd.yaml "$MANIFESTS/etcd.yaml" && start_kubelet &&
        prove_component "etcd $(url_of etcd) any" && enter starting
}

# The new cluster has had its quorum, so from here on the only way is forwards.
start_the_rest() {
    doing "waiting for the other members"
    within 60 peers_are_healthy 2>/dev/null
    read_credentials
    if attempt "write the manifests" write_manifests new && each "$CONTROL_PLANE" prove_component; then
        finish 'done'
    fi
    finish broken
}

put_back() { restore_file "$MANIFESTS/${1%% *}.yaml"; }
go_back() {
    if [ "$JOB" = switch ] && [ -f phase ]; then
        doing "putting the earlier state back"
        stop_kubelet && { [ ! -f swapping ] || { halt_etcd && swap_back; }; } && each_regardless "$CONTROL_PLANE" put_back
        whole=$?
        if ! start_kubelet || [ $whole != 0 ]; then finish broken; fi
    fi
    finish reverted
}

finish() {
    enter "$1"
    rm -f "$UNPACKER"
    case "$JOB $1" in 'unpack done' | 'switch broken') ;; *) rm -rf "$WORK" ;; esac
    leave "$1"
}

begin
phase=$(cat phase 2>/dev/null)
case "$JOB $phase" in
'unpack ') if take_go_ahead && unpack; then finish 'done'; fi ;;
'switch ') if take_go_ahead && switch; then start_the_rest; fi ;;
'switch starting') start_the_rest ;;
*done | *reverted | *broken) finish "$phase" ;;
*) fail "the step was killed, or the host rebooted" </dev/null ;;
esac
go_back
