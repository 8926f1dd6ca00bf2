# Ends the script if step ID has been launched already: our first request got through, and only its
# reply was lost.
if [ "$(cat "$STEP/id" 2>/dev/null)" = "$ID" ] || grep -qsxF "$ID" "$ROOT/last-step"; then
    exit 0
fi
