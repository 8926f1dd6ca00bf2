# Saving files, replacing them, and putting them back.

MANIFESTS=/etc/kubernetes/manifests

# Replaces a file in one move. The kubelet ignores names that start with a dot.
put() {
    beside=${2%/*}/.${2##*/}.funicular
    rm -f "$beside"
    if ! { cp -a "$1" "$beside" && sync "$beside" && move_into_place "$beside" "$2"; }; then
        rm -f "$beside"
        return 1
    fi
}
move_into_place() {
    mv -f "$1" "$2" || return 1
    if command -v restorecon >/dev/null; then restorecon "$2"; fi
    sync "${2%/*}"
}

save_file() { [ ! -e "$1" ] || { mkdir -p "saving${1%/*}" && cp -pL "$1" "saving$1"; }; }
# A binary is only ever replaced, never written to, so a link is as good as a copy.
link_or_copy() { rm -f "$2" && { ln "$1" "$2" 2>/dev/null || cp -a "$1" "$2"; }; }
save_binary() {
    path=${1#*=}
    mkdir -p "saving${path%/*}" && link_or_copy "$path" "saving$path"
}
save_manifest() { save_file "$MANIFESTS/${1%% *}.yaml"; }

save() {
    mkdir -p saving && each "$FILES" save_file && each "$BINARIES" save_binary && each "$CONTROL_PLANE" save_manifest &&
        find saving ! -type l -exec sync {} + && mv saving undo
}

# The copy is made early, beside its place, because the kubelet is down while it is moved there.
ready_copy() { echo "${1%/*}/.${1##*/}.funicular-new"; }
copy_binary() { link_or_copy "${1%%=*}" "$(ready_copy "${1#*=}")" && sync "$(ready_copy "${1#*=}")"; }
# shellcheck disable=SC3013 # Every sh in use has -ef.
is_installed() { [ ! -L "${1#*=}" ] && [ "${1%%=*}" -ef "${1#*=}" ]; }
install_binary() { is_installed "$1" || move_into_place "$(ready_copy "${1#*=}")" "${1#*=}"; }
discard_copy() { rm -f "$(ready_copy "${1#*=}")"; }
restore_file() { [ ! -e "undo$1" ] && [ ! -L "undo$1" ] || cmp -s "undo$1" "$1" || put "undo$1" "$1"; }
restore_binary() { restore_file "${1#*=}"; }

# write_manifests FOLDER: the new ones in that folder, and the saved ones for the rest. A manifest
# that was never taken out stays.
write_manifests() {
    touch written
    for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
        [ -n "$(url_of $component)" ] || continue
        source=$1/$component.yaml
        [ -f "$source" ] || source=undo$MANIFESTS/$component.yaml
        [ -f "$MANIFESTS/$component.yaml" ] || put "$source" "$MANIFESTS/$component.yaml" || return 1
    done
}
