# shellcheck shell=sh
# $0 is the state folder. The other arguments, if any, run the control plane.
"$@"

remove_cgroups() {
    [ -e "$0/cgroups" ] || return 0
    while read -r top; do
        [ ! -d "$top" ] || find "$top" -depth -type d -delete || return
    done <"$0/cgroups"
}

# A cgroup stays busy for a moment after its last process has ended.
for _ in $(seq 300); do
    remove_cgroups && rm -rf --one-file-system "$0" && exit
    sleep 0.1
done
exit 1
