# Prints what the host has of the things that a machine configuration names, as `facts.sh` does. It
# changes nothing. In: PATHS, UNITS, SYSCTLS, MODULES, PACKAGES and, for their content, SHOWN: words.
set -f
fact() { printf '%s\0%s\0' "$1" "$2"; }

for path in $PATHS; do
    [ -e "$path" ] || [ -L "$path" ] || continue
    sum=other
    if [ -d "$path" ]; then sum=folder; elif [ -f "$path" ] && [ ! -L "$path" ]; then sum=$(checksum "$path"); fi
    fact "file/$path" "$sum $(stat --format '%a %U %u %G %g' "$path")"
done
# Whether every user may go through the folders that lead to it.
is_in_the_open() {
    folder=$(readlink -f "$1")
    while folder=${folder%/*} && [ -n "$folder" ]; do
        case $(stat --format %A "$folder") in *[xt]) ;; *) return 1 ;; esac
    done
}
for path in $SHOWN; do
    [ ! -f "$path" ] || ! is_in_the_open "$path" || fact "content/$path" "$(head -c 65536 "$path" | tr -d '\000')"
done
for unit in $UNITS; do
    fact "unit/$unit" "$(systemctl show --property LoadState,UnitFileState,ActiveState,Type,Result,ConditionResult,ConditionTimestampMonotonic "$unit")"
done
for key in $SYSCTLS; do
    if value=$(sysctl -n "$key" 2>/dev/null); then fact "sysctl/$key" "$value"; fi
done
for module in $MODULES; do
    if has_module "$module"; then fact module "$module"; fi
done

PACKAGE_MANAGER=''
if command -v apt-get >/dev/null; then
    PACKAGE_MANAGER=apt
elif command -v dnf >/dev/null; then
    PACKAGE_MANAGER=dnf
fi
fact package-manager "$PACKAGE_MANAGER"
for name in $PACKAGES; do fact "package/$name" "$(installed_version "$name")"; done
[ -z "$ASKS_FOR_REBOOT" ] || fact needs-reboot "$(needs_reboot)"
fact last-reboot "$(cat "$MACHINES/last-reboot" 2>/dev/null || true)"
