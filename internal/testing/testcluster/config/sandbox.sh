# The first process of the sandbox. As a shell it reaps whatever is left to it, and its end takes all others along.
# $0 is the program, which runs once the machine looks like a node.
set -e
cd /
mount -t proc proc /proc
for folder in /tmp /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
# A fresh sysfs shows this network, but would hide the cgroups, which the kubelet reads.
mkdir /run/sys
mount -t sysfs sysfs /run/sys
mount --bind /run/sys/class/net /sys/class/net
mount --make-rshared /
hostname real
ip link set lo up
ip link add node type veth
ip address add "$NODE/24" dev node
ip link set veth0 up
ip link set node up
ip route add "$SERVICES" dev node

# Standard input ends when the process outside does.
exec 3<&0
"$0" "$@" </dev/null &
program=$!
{ cat <&3; kill -9 $program; } &
wait $program
