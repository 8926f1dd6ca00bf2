# Handing the controllers' leadership on. They do not give their leases up when they stop, so
# nobody else may lead for 15 s. Once the holder is known to be dead, that wait protects nothing.

LEASES=apis/coordination.k8s.io/v1/namespaces/kube-system/leases

# Before they stop. An identity is the host's name and a word that is new for each process, so it
# can never come to mean a live one. LEADS_AS is empty where two hosts have one name.
note_leases() {
    [ -n "$LEADS_AS" ] || return 0
    for lease in kube-controller-manager kube-scheduler; do
        holder=$(ask kube-apiserver "$(url_of kube-apiserver)/$LEASES/$lease" 2>/dev/null |
            sed -n 's/.*"holderIdentity": *"\([A-Za-z0-9._-]*\)".*/\1/p')
        [ "${holder%_*}" != "$LEADS_AS" ] || echo "$holder" >"lease-$lease"
    done
}

# release_leases URL, once they are dead. If this fails, the leases only run out as usual.
release_leases() {
    for lease in kube-controller-manager kube-scheduler; do
        if [ -z "$1" ] || [ ! -f "lease-$lease" ]; then continue; fi
        field='"path": "/spec/holderIdentity"'
        ask kube-apiserver "$1/$LEASES/$lease" --request PATCH \
            --header 'Content-Type: application/json-patch+json' \
            --data "[{\"op\": \"test\", $field, \"value\": \"$(cat "lease-$lease")\"},
                     {\"op\": \"replace\", $field, \"value\": \"\"}]" >/dev/null 2>&1 &&
            rm "lease-$lease"
    done
    return 0
}
