# Makes sure that a change of machine configuration has all that it needs, before anything is disrupted.
# Prints the packages whose present version could not be fetched, and so could not be put back.
# In, as words: MODULES, INSTALLS, UNINSTALLS, REPLACED (names); and UPDATES_OS.
set -f
for module in $MODULES; do
    modprobe --dry-run "$module" >&2 || die "it has no kernel module $module"
done
[ -n "$INSTALLS$UNINSTALLS$UPDATES_OS" ] || exit 0

fetch=--downloadonly rehearse=--test
if [ "$PACKAGE_MANAGER" = apt ]; then
    fetch=--download-only rehearse=--no-act
    # A source may be out of reach, and not be needed. The system's updates need them all.
    system_packages update ${UPDATES_OS:+--error-on=any} >&2 || [ -z "$UPDATES_OS" ]
fi
# shellcheck disable=SC2086 # Split into words on purpose.
{
    [ -z "$UNINSTALLS" ] || uninstall $rehearse $UNINSTALLS
    [ -z "$INSTALLS" ] || install_exactly $fetch $INSTALLS
    [ -z "$UPDATES_OS" ] || system_packages upgrade $fetch
} >&2
for name in $REPLACED; do
    old=$(installed_version "$name")
    [ -z "$old" ] || install_exactly $fetch --reinstall "$(versioned "$name" "$old")" >/dev/null 2>&1 || echo "$name $old"
done
