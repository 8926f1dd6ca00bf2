# Prints "running" and what the host's step is doing, or else the record of the last step. While
# the step is still doing KNOWN, it waits up to two seconds for news first.
read_activity() { { read -r activity <"$STEP/activity"; } 2>/dev/null || activity=''; }
looks=0
while read_activity && [ -d "$STEP" ] && [ "$activity" = "$KNOWN" ] && [ $looks -lt 20 ]; do
    looks=$((looks + 1))
    sleep 0.1
done
if [ ! -d "$STEP" ]; then
    cat "$ROOT/last-step" 2>/dev/null || true
    exit
fi
printf 'running\n%s\n' "$activity"
# A step whose unit is stopped is started without its go-ahead, so that it winds itself up.
exec 9>"$ROOT/lock"
if flock -n 9 && [ -d "$STEP" ] && ! systemctl is-active --quiet "$UNIT"; then
    rm -f "$GO"
    # A host that is shutting down refuses, and starts it when it is back.
    systemctl start "$UNIT" || [ -f "/etc/systemd/system/$UNIT" ] ||
        die "its unit $UNIT is gone; the files to put back are in $STEP/undo"
fi
