# Hands a step to systemd, so that it finishes or reverts without us, also after a reboot.
# In: ID; UNCHANGED, checksums of the files that the step was planned from; and as arguments the
# step's files, in pairs of name and content.
[ ! -d "$STEP" ] || die "an earlier step is still under way on this host"
if [ -n "$UNCHANGED" ]; then
    printf '%s' "$UNCHANGED" | nice sha256sum --check --quiet >&2 ||
        die "a file has changed since the plan was made"
fi

rm -rf "$STEP.new"
mkdir -p "$STEP.new/new"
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
systemctl enable --quiet "$UNIT"
find "$STEP.new" "/etc/systemd/system/$UNIT" /etc/systemd/system/multi-user.target.wants \
    ! -type l -exec sync {} +
touch "$GO"
mv "$STEP.new" "$STEP"
systemctl restart "$UNIT"
