# Changing a host's files, units, settings and packages, and putting them back.
#
# In: MACHINE, the configuration's name, with the whole of it in machine.json;
#     lines of WRITES ("path checksum mode owner"), REMOVES, and SYSCTLS ("key=value");
#     lines of paths that are ADOPTED, whose present file is kept for the day that they are dropped,
#     and of those that were EDITED on the host;
#     lines of MODULES, and of units: ENABLES, DISABLES, RESTARTS, RELOADS;
#     words of INSTALLS, UNINSTALLS and REPLACED packages, and UPDATES_OS;
#     lines of the packages that are then WANTED ("name", or "name version").

# A link is copied as a link, whether or not it leads anywhere.
exists() { [ -e "$1" ] || [ -L "$1" ]; }
copy_into() {
    rm -f "$1$2" || return 1
    exists "$2" || return 0
    mkdir -p "$1${2%/*}" && cp -a "$2" "$1$2" && { [ -L "$2" ] || sync "$1$2"; } && sync "$1${2%/*}"
}
# place SOURCE PATH [MODE OWNER]: in one move. Without a SOURCE there, PATH is removed.
place() {
    exists "$1" || { rm -f "$2" && return; } || return 1
    beside=${2%/*}/.${2##*/}.funicular
    (umask 022 && mkdir -p "${2%/*}/") && rm -f "$beside" && cp -a "$1" "$beside" &&
        { [ $# = 2 ] || { chown "$4" "$beside" && chmod "$3" "$beside"; }; } &&
        { [ -L "$beside" ] || sync "$beside"; } && move_into_place "$beside" "$2" && return
    rm -f "$beside"
    return 1
}

save_path() { copy_into before "${1%% *}"; }
is_listed() { grep -qsxF "$1" "$2"; }
# Only once: after a step that broke off, what stands there may be ours. A path on the list that has
# no original had no file.
save_original() {
    ! is_listed "$1" "$MACHINES/adopted" || return 0
    echo "$1" >>adopted && sync adopted && mkdir -p "$MACHINES" && copy_into "$MACHINES/original" "$1" &&
        echo "$1" >>"$MACHINES/adopted" && sync "$MACHINES/adopted"
}
forget_original() {
    { grep -svxF "$1" "$MACHINES/adopted" || true; } >others && place others "$MACHINES/adopted" &&
        rm -f "$MACHINES/original$1"
}
save_edit() { copy_into "$MACHINES/edited" "$1"; }
save_unit() { echo "$1 $(systemctl is-enabled "$1" 2>/dev/null || true):$(systemctl is-active "$1")" >>units; }
save_if_active() { ! systemctl is-active --quiet "$(known_as "$1")" || echo "$1" >>active; }
# One that a module brings has no value yet.
save_sysctl() { if value=$(sysctl -n "${1%%=*}" 2>/dev/null); then echo "${1%%=*}=$value" >>sysctls; fi; }

save_machine() {
    : >units && : >active && : >adopted && : >sysctls && : >packages || return 1
    for name in $REPLACED; do echo "$name $(installed_version "$name")" >>packages; done
    [ -z "$REPLACED" ] || [ "$PACKAGE_MANAGER" != apt ] || apt-mark showhold >held || return 1
    each "$WRITES" save_path && each "$REMOVES" save_path && each "$EDITED" save_edit &&
        each "$ENABLES" save_unit && each "$DISABLES" save_unit &&
        each "$RESTARTS" save_if_active && each "$RELOADS" save_if_active &&
        each "$SYSCTLS" save_sysctl && find . ! -type l -exec sync {} +
}

# with_holds COMMAND...: apt lets go of a package that it changes, and does nothing while an
# interrupted dpkg has work left.
with_holds() {
    [ "$PACKAGE_MANAGER" != apt ] || [ -z "$(ls /var/lib/dpkg/updates)" ] || in_time dpkg --force-confold --configure --pending
    "$@"
    status=$?
    [ ! -s held ] || xargs apt-mark hold <held >/dev/null || return 1
    return $status
}

# shellcheck disable=SC2086 # Split into words on purpose.
change_packages() {
    { [ -z "$UNINSTALLS" ] || uninstall $UNINSTALLS; } &&
        { [ -z "$INSTALLS" ] || install_exactly $INSTALLS; } &&
        { [ -z "$UPDATES_OS" ] || system_packages upgrade; }
}

write_file() {
    # shellcheck disable=SC2086 # The line is four plain words.
    set -- $1
    place "$BLOBS/$2" "$1" "$3" "$4"
}
give_back() { place "$MACHINES/original$1" "$1"; }
control() { timeout "$PATIENCE" systemctl "$@"; }
enable_unit() { control enable "$1"; }
disable_unit() { control disable --now "$1"; }

change_machine() {
    touch machine-changed && sync . || return 1
    if [ -n "$INSTALLS$UNINSTALLS$UPDATES_OS" ]; then
        doing "changing its packages"
        attempt "change the packages" with_holds change_packages || return 1
    fi
    doing "writing $MACHINE"
    # After the packages, which may have brought some of them.
    attempt "keep the files that it replaces" each "$ADOPTED" save_original &&
        attempt "disable its units" each "$DISABLES" disable_unit &&
        attempt "write its files" each "$WRITES" write_file &&
        attempt "remove its files" each "$REMOVES" give_back &&
        attempt "reload systemd" systemctl daemon-reload &&
        attempt "enable its units" each "$ENABLES" enable_unit
}

set_sysctl() { sysctl -qw "$1"; }
# Debian calls it ssh, and has the other name only while it is enabled.
known_as() { if [ "$1" = sshd.service ] && ! systemctl cat "$1" >/dev/null 2>&1; then echo ssh.service; else echo "$1"; fi; }
is_loaded() { [ "$(systemctl show --property LoadState --value "$1")" != not-found ]; }
log_of() { journalctl --sync && journalctl --quiet --output cat --unit "$1" --lines 10; }
# tell VERB UNIT: one whose file has just been removed is passed over.
tell() {
    set -- "$1" "$(known_as "$2")"
    is_loaded "$2" || { [ -n "$REMOVES$UNINSTALLS${reverting:-}" ] && return; }
    systemctl reset-failed "$2" 2>/dev/null
    control "$1" "$2" >output 2>&1 || { log_of "$2" && cat output; false; } >evidence || fail "$2 does not start" <evidence
}
# One that is to run, or that ran before the step, is started whatever state it is in.
is_to_run() { printf '%s\n' "$RUNNING" | cat - active | grep -qxF "$1"; }
restart_unit() { if is_to_run "$1"; then tell restart "$1"; else tell try-restart "$1"; fi; }
reload_unit() { if is_to_run "$1"; then tell reload-or-restart "$1"; else tell try-reload-or-restart "$1"; fi; }
start_unit() { tell start "$1"; }

# Whatever a reboot would have done.
take_effect() {
    attempt "load its modules" each "$MODULES" modprobe &&
        attempt "set its sysctls" each "$SYSCTLS" set_sysctl &&
        each "$RESTARTS" restart_unit && each "$RELOADS" reload_unit && each "$ENABLES" start_unit
}

# A unit that keeps crashing is active for a moment each time, and has another invocation each time.
state_of() { systemctl show --property ActiveState,InvocationID "$(known_as "$1")" | sort | tr '\n' ' '; }
has_settled() { case $(systemctl show --property SubState --value "$(known_as "$1")") in start* | stop* | reload*) false ;; esac; }
# One that only ran, and is not enabled, does not come back from a reboot.
may_rest() { [ -f rebooting ] || ! is_listed "$1" active || ! is_loaded "$(known_as "$1")"; }
prove_unit() {
    within "$PATIENCE" has_settled "$1"
    state=$(state_of "$1")
    sleep 2
    case $state in
    'ActiveState=active '*) [ "$(state_of "$1")" != "$state" ] || return 0 ;;
    'ActiveState=inactive '*) [ "$(state_of "$1")" != "$state" ] || ! may_rest "$1" || return 0 ;;
    esac
    [ "$(systemctl show --property Type,Result --value "$1" | sort | tr '\n' ' ')" != 'oneshot success ' ] || return 0
    log_of "$1" | fail "$1 does not stay up"
}
prove_sysctl() {
    value=$(sysctl -n "${1%%=*}" 2>&1 | tr -s '\t ' '  ')
    [ "$value" = "${1#*=}" ] || fail "the sysctl ${1%%=*} is $value, not ${1#*=}" </dev/null
}
# Otherwise every later run would find the same work to do, and drain for it.
prove_file() {
    # shellcheck disable=SC2086 # The line is four plain words.
    set -- $1
    [ "$(checksum "$1")" = "$2" ] || fail "something on the host has written $1 again" </dev/null
}
prove_package() {
    # shellcheck disable=SC2086 # A name, and a version if it is to have a certain one.
    set -- $1
    version=$(installed_version "$1")
    [ "${version:-none}" = "${2:-$version}" ] ||
        fail "the release wants the package $*, and the host then has ${version:-none of that name}" </dev/null
}
prove_module() { has_module "$1" || fail "the module $1 is not loaded" </dev/null; }
# Nobody could mend a host that lets nobody in, and a reload leaves the old sshd listening.
prove_sshd() { ! command -v sshd >/dev/null || [ ! -d /run/sshd ] || attempt "use sshd's configuration" sshd -t; }

prove_machine() {
    doing "proving $MACHINE"
    each "$(printf '%s\n' "$ENABLES" "$RESTARTS" "$RELOADS" | sort -u)" prove_unit &&
        each "$WRITES" prove_file && each "$WANTED" prove_package &&
        each "$SYSCTLS" prove_sysctl && each "$MODULES" prove_module && prove_sshd
}

record_machine() {
    place machine.json "$MACHINES/current.json" && each "$REMOVES" forget_original && rm -rf "$BLOBS"
}

restore_path() { place "before${1%% *}" "${1%% *}"; }
restore_package() {
    # shellcheck disable=SC2086 # A name, and a version if it had one.
    set -- $1
    if [ "$(installed_version "$1")" = "${2:-}" ]; then
        :
    elif [ $# = 1 ]; then
        uninstall "$1"
    else
        FROZEN=$ALWAYS_FROZEN install_exactly "$(versioned "$1" "$2")"
    fi </dev/null
}
withdraw_unit() {
    case $1 in *:active) ;; *) control stop "${1% *}" && systemctl reset-failed "${1% *}" ;; esac 2>/dev/null
    case $1 in *' enabled:'*) ;; *) control disable "${1% *}" 2>/dev/null ;; esac
    return 0
}
reinstate_unit() {
    case $1 in *' enabled:'*) enable_unit "${1% *}" || return 1 ;; esac
    case $1 in *:active) start_unit "${1% *}" ;; esac
}
may_disturb() { [ "$1" != etcd.service ] || ! quorum_needs_its_member || { spare_the_member && false; }; }
restart_as_before() {
    if grep -q "^$1 " units && ! is_listed "$1" active; then return; fi
    may_disturb "$1" && restart_unit "$1"
}
reload_as_before() { may_disturb "$1" && reload_unit "$1"; }

# Goes on after a failure. The system's updates stay, and so does a module.
revert_machine() {
    all=true
    each_regardless "$(cat units)" withdraw_unit
    with_holds each_regardless "$(cat packages)" restore_package >output 2>&1 ||
        { all=false && { echo "its packages were not put back:" && tail -n 3 output; } >>cause; }
    each_regardless "$WRITES" restore_path || all=false
    each_regardless "$REMOVES" restore_path || all=false
    systemctl daemon-reload
    each_regardless "$(cat sysctls)" set_sysctl || all=false
    each_regardless "$RESTARTS" restart_as_before || all=false
    each_regardless "$RELOADS" reload_as_before || all=false
    each_regardless "$(cat units)" reinstate_unit || all=false
    each_regardless "$(cat active)" prove_unit || all=false
    $all && each "$(cat adopted)" forget_original
}
