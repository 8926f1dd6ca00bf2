# Takes the host's lock, and refuses a run that is older than the last one this host saw.
# In: FENCE, HOLDER.
mkdir -p "$ROOT"
exec 9>"$ROOT/lock"
flock -w 30 9 || die "another funicular run is working on this host"
if [ -s "$ROOT/fence" ]; then
    read -r _ seen seen_holder <"$ROOT/fence"
    if [ "$seen" -gt "$FENCE" ] || { [ "$seen" -eq "$FENCE" ] && [ "$seen_holder" != "$HOLDER" ]; }; then
        die "a newer funicular run ($seen_holder) has taken over this host"
    fi
fi
# Only a change is written, so that a run can still tidy up once the disk is full.
if [ "${seen:-} ${seen_holder:-}" != "$FENCE $HOLDER" ]; then
    printf 'v1 %s %s\n' "$FENCE" "$HOLDER" >"$ROOT/fence.new"
    sync "$ROOT/fence.new"
    mv "$ROOT/fence.new" "$ROOT/fence"
fi
