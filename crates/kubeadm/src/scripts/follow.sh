# Prints "running" and what the host's step is doing, or else the record of the last step.
if [ -d "$STEP" ]; then
    echo running
    cat "$STEP/activity" 2>/dev/null || true
    # A step whose unit is stopped is started without its go-ahead, so that it winds itself up.
    exec 9>"$ROOT/lock"
    if flock -n 9 && [ -d "$STEP" ] && ! systemctl is-active --quiet "$UNIT"; then
        rm -f "$GO"
        systemctl start "$UNIT" || die "its unit $UNIT is gone; the files to put back are in $STEP/undo"
    fi
else
    cat "$ROOT/last-step" 2>/dev/null || true
fi
