# Phases, causes, and waiting.

enter() { echo "$1" >phase.new && sync phase.new && mv phase.new phase && sync .; }
# One activity soon replaces another, so each says whether it is part of a revert.
doing() { echo "$*" && echo "${reverting:+putting back: }$*" >activity.new && mv activity.new activity; }
centiseconds() { read -r up _ </proc/uptime && echo $((${up%.*} * 100 + 1${up#*.} - 100)); }
is_later_than() { read -r up _ </proc/uptime && [ $((${up%.*} * 100 + 1${up#*.} - 100)) -gt "$1" ]; }

# Records the first cause, with standard input as its evidence.
fail() {
    if [ -s cause ]; then echo "$*"; else { echo "$*" && tail -n 15; } >cause; fi
    return 1
}

# attempt WHAT COMMAND...: a failure's output becomes the cause.
attempt() {
    what=$1
    shift
    "$@" >output 2>&1 || fail "cannot $what" <output
}

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
    limit=$(($(centiseconds) + $1 * 100 - 1))
    shift
    until "$@"; do
        ! is_later_than "$limit" || return 1
        sleep 0.05
    done
}

# each LINES COMMAND: runs the command on every line, up to the first that fails.
each() {
    printf '%s\n' "$1" | while IFS= read -r line; do
        [ -z "$line" ] || "$2" "$line" || exit 1
    done
}

# The same, for putting things back: it goes on after a failure, and fails at the end.
each_regardless() {
    printf '%s\n' "$1" | {
        every=true
        while IFS= read -r line; do
            [ -z "$line" ] || "$2" "$line" || every=false
        done
        $every
    }
}

get() { curl --silent --show-error --globoff --noproxy '*' --max-time 3 "$@"; }
