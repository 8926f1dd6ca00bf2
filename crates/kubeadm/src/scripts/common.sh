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
