# shellcheck shell=sh
# Tidies up after a run that was interrupted. $0 is its folder, and $1 what its processes inherit.
# The input ends when the run does.
read -r _

# Some children write their titles over what they inherited.
left() {
    grep -lsxzF -- "$1" /proc/[0-9]*/environ | cut -d/ -f3 | while read -r pid; do
        echo "$pid"
        cat /proc/"$pid"/task/*/children
    done
}

for _ in $(seq 50); do
    pids=$(left "$1")
    [ -n "$pids" ] || break
    echo "$pids" | xargs kill -KILL
done
rm -rf --one-file-system "$0"
