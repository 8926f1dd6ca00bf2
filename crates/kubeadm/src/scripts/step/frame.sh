# How every step begins, and how it takes its leave.

begin() {
    set -u
    umask 077
    export LC_ALL=C PATH="$PATH:/opt/bin"
    exec 9>"$ROOT/lock"
    flock 9
    cd "$STEP" || exit
    # shellcheck source=/dev/null
    . ./settings
}

# Without it, this start is not the one that funicular found safe.
take_go_ahead() { rm "$GO" 2>/dev/null || fail "the step was interrupted before it began" </dev/null; }

# leave OUTCOME: records it for funicular, and removes the step.
leave() {
    { echo v1 && cat id && echo "$1" && cat cause 2>/dev/null; } >"$ROOT/last-step.new"
    sync "$ROOT/last-step.new" && mv "$ROOT/last-step.new" "$ROOT/last-step" || exit 1
    if [ "$1" = broken ] && [ -d undo ]; then
        [ ! -d before ] || cp -a before/. undo
        rm -rf "$ROOT/undo" && mv undo "$ROOT/undo"
    fi
    # Unless it was put back, an installed binary is a link to the staged one.
    [ "$1" = reverted ] || [ -z "$STAGED" ] || rm -rf "$STAGED"
    rm -rf "$STEP.old" "$GO"
    mv "$STEP" "$STEP.old"
    rm -rf "$STEP.old" "/etc/systemd/system/$UNIT" "/etc/systemd/system/multi-user.target.wants/$UNIT"
    systemctl daemon-reload
    exit 0
}
