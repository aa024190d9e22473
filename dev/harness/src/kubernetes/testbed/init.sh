# shellcheck shell=sh
# The first process of the control plane or of a node. $0 is the file for its ID, and $1 its name.
# It keeps the machine's programs away from the host's mounts and sysctls.
set -eu
[ $$ = 1 ]
read -r id_on_host _ </proc/self/stat

mount -n -t tmpfs -o mode=755 tmpfs /run
mount -t proc proc /proc
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
busybox hostname "$1"

if [ "$1" = control-plane ]; then
    echo "$id_on_host" >"$0"
    # The shell reaps orphans while it waits. Standard input closes when the owner ends.
    cat >/dev/null
    exit
fi

disk=${0%/*}
mkdir -p "$disk/lib" "$disk/log"
mount --bind "$disk/lib" /var/lib
mount --bind "$disk/log" /var/log

mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
# shellcheck disable=SC2013 # Each is one word, and the empty one of cgroup v2 is to be left out.
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
    case $controllers in
    name=*) options=none,$controllers ;;
    *) options=$controllers ;;
    esac
    mount --mkdir -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${controllers#name=}"
done

# These are the whole host's, and the kubelet insists on its values. Let it read them.
pretend() {
    echo "$2" >"/run/${1##*/}"
    mount --bind "/run/${1##*/}" "/proc/sys/$1"
}
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0

# Shared with the node's containers only: the copy of the host's mounts was made private.
mount --make-rshared /
echo "$id_on_host" >"$0"
sleep infinity
exit
