# The host's modules and packages, for looking at, staging and changing its machine configuration.
# In: PACKAGE_MANAGER (apt or dnf); to change any, FROZEN: words of NAME, or NAME=VERSION to allow that one.
MACHINES=$ROOT/machine
BLOBS=$ROOT/staged-machine
export MACHINES

has_module() {
    [ -d "/sys/module/$1" ] || tr - _ 2>/dev/null <"/lib/modules/$(uname -r)/modules.builtin" | grep -qF "/$1.ko"
}

# Prints nothing for one that is not installed.
installed_version() {
    if [ "$PACKAGE_MANAGER" = apt ]; then
        dpkg-query --show --showformat "\${db:Status-Status} \${Version}\n" "$1" 2>/dev/null | sed -n 's/^installed //p'
    elif rpm --query "$1" >/dev/null 2>&1; then
        rpm --query --queryformat '%{VERSION}-%{RELEASE}\n' "$1"
    fi | sort -V | tail -n 1
}

# Prints yes, no, or nothing where the system has no way to say.
needs_reboot() {
    if [ -e /run/reboot-required ]; then
        echo yes
    elif [ "$PACKAGE_MANAGER" = apt ]; then
        # Debian leaves that file only where unattended-upgrades is installed.
        if [ -n "$(find /boot -maxdepth 1 -name 'vmlinuz-*' -newerct "$(uptime -s)" 2>/dev/null)" ]; then echo yes; else echo no; fi
    elif [ "$PACKAGE_MANAGER" = dnf ]; then
        case $(dnf needs-restarting --reboothint 2>&1) in
        *'Reboot is required'*) echo yes ;;
        *'should not be necessary'*) echo no ;;
        esac
    fi
}

# A package's script can hang, with the node down. Staging has a limit of its own, and no PATIENCE.
in_time() { timeout --verbose --kill-after 10 $((4 * ${PATIENCE:-0})) "$@" </dev/null; }

# system_packages ARGUMENT...: apt-get or dnf, which may remove nothing and move no frozen package.
system_packages() (
    umask 022
    export NEEDRESTART_SUSPEND=1 DEBIAN_FRONTEND=noninteractive
    mkdir -p "$BLOBS"
    : >"$BLOBS/preferences"
    for package in $FROZEN; do
        case $package in *=*) version=${package#*=} ;; *) version=$(installed_version "$package") ;; esac
        if [ -z "$version" ]; then
            continue
        elif [ "$PACKAGE_MANAGER" = apt ]; then
            printf 'Package: %s\nPin: version %s\nPin-Priority: 1001\n\n' "${package%%=*}" "$version" >>"$BLOBS/preferences"
        elif [ "$version" = "$(installed_version "${package%%=*}")" ]; then
            set -- "--exclude=${package%%=*}" "$@"
        fi
    done
    [ "$PACKAGE_MANAGER" = apt ] || { in_time dnf -qy --setopt=keepcache=1 "$@"; exit; }
    [ ! -f /etc/apt/preferences ] || cat /etc/apt/preferences >>"$BLOBS/preferences"
    in_time apt-get -qq -o "Dir::Etc::Preferences=$BLOBS/preferences" -o DPkg::Lock::Timeout=120 -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-confold -o APT::Get::Remove=false -o APT::Keep-Downloaded-Packages=true \
        -o APT::Get::Upgrade-Allow-New=true -o APT::Get::allow-downgrades=true "$@"
)

# install_exactly ARGUMENT...: also of packages that their owner holds.
install_exactly() {
    if [ "$PACKAGE_MANAGER" = apt ]; then
        system_packages install --allow-change-held-packages "$@"
    else
        system_packages install --disableplugin=versionlock "$@"
    fi
}

# Prints NAME and VERSION as the package manager wants them.
versioned() { if [ "$PACKAGE_MANAGER" = apt ]; then echo "$1=$2"; else echo "$1-$2"; fi; }

# uninstall ARGUMENT...: it refuses a package that another needs.
uninstall() { if [ "$PACKAGE_MANAGER" = apt ]; then in_time dpkg --remove "$@"; else in_time rpm --erase "$@"; fi; }
