# Hands a step to systemd, so that it finishes or reverts without us, also after a reboot.
# In: ID; UNCHANGED, checksums of the files that the step was planned from; and as arguments the
# step's files, in pairs of name and content.
[ ! -d "$STEP" ] || die "an earlier step is still under way on this host"
[ -z "$(name_full_disks)" ] || die "a step that cannot write could neither finish nor revert"
printf '%s' "$UNCHANGED" | while read -r expected path; do
    has_checksum "$expected" "$path" && continue
    # So that the next run stages it afresh, and whatever may have been damaged with it.
    case $path in "$ROOT"/staged*/*) rm -f "${path%/*}"/*.sha256 ;; esac
    die "$path has changed since the plan was made"
done

rm -rf "$STEP.new"
mkdir -p "$STEP.new/new" "$STEP.new/patches"
printf '%s\n' "$ID" >"$STEP.new/id"
while [ $# -gt 0 ]; do
    printf '%s' "$2" >"$STEP.new/$1"
    shift 2
done

umask 022
cat >"/etc/systemd/system/$UNIT" <<END
[Unit]
Description=One step of a Kubernetes upgrade by funicular; it removes itself
ConditionPathExists=$STEP/step.sh
After=kubelet.service
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh $STEP/step.sh
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
END
systemctl enable --quiet --no-reload "$UNIT"
find "$STEP.new" "/etc/systemd/system/$UNIT" /etc/systemd/system/multi-user.target.wants \
    ! -type l -exec sync {} +
touch "$GO"
mv "$STEP.new" "$STEP"
# systemd reads a new unit when asked for it, unless it still remembers the last one.
systemctl restart "$UNIT" 2>/dev/null || { systemctl daemon-reload && systemctl restart "$UNIT"; }
