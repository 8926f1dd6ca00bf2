# Shared by every script that writes on a host.
ROOT=/var/lib/funicular
STEP=$ROOT/step
UNIT=funicular-step.service
# In memory, so that neither a reboot nor a second start of the unit finds it.
GO=/run/funicular-step.go
export STEP UNIT GO

die() {
    printf '%s\n' "$*" >&2
    exit 1
}

name_full_disks() {
    for place in "$ROOT" /etc; do
        df -Pk "$place" 2>/dev/null | {
            read -r _ && read -r _ _ _ free _ && [ "$free" -lt 16384 ] &&
                echo "the disk that holds $place is full: $free KiB are free, and a step needs 16 MiB"
        } || true
    done
}

# Any write can be the first to meet a full disk, and the shell calls that "I/O error".
trap '[ $? -eq 0 ] || name_full_disks >&2' EXIT

# Prints a file's SHA-256. openssl uses the processor's own instructions, and is some five times as
# fast as coreutils.
checksum() {
    sum=$(nice openssl dgst -sha256 -r "$1" 2>/dev/null || nice sha256sum "$1")
    printf '%s\n' "${sum%% *}"
}

# Any write to a file moves the time of its last change, which no program can set.
identity() { stat --format '%d %i %s %z' "$1"; }

# note_checksum SHA256 FILE: spares `has_checksum` the reading, for an hour.
note_checksum() { printf '%s %s\n' "$1" "$(identity "$2")" >"$2.verified"; }

# has_checksum SHA256 FILE
has_checksum() {
    noted=$(find "$2.verified" -mmin -60 -exec cat {} + 2>/dev/null) || true
    { now=$(identity "$2") && [ "$noted" = "$1 $now" ]; } || [ "$(checksum "$2")" = "$1" ]
}
