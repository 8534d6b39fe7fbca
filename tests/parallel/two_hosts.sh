#!/usr/bin/env bash
# two_hosts.sh FOLDER MPIEXEC PROGRAM [ARGUMENT...]
#
# Runs one rank on each of two hosts, which are network namespaces that a virtual cable joins. They
# reach nothing else. A rank works in FOLDER/a or FOLDER/b, knows its end of the cable as "cable",
# and leaves its output in `log` and its exit status in `status`. LINK_RATE, such as 1gbit, slows
# the cable. It succeeds if both ranks do, and ends with 77 where namespaces may not be made. It
# needs no root.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
self=$(realpath "$0")
isolate=(unshare --user --map-root-user --net --pid --mount-proc --kill-child)

case ${TWO_HOSTS_ROLE:-} in
  '')
    "${isolate[@]}" ip link add cable type veth peer name other || exit 77
    # As the first process of its namespace, the host takes all others with it when it ends.
    TWO_HOSTS_ROLE=host exec "${isolate[@]}" "$self" "$@"
    ;;
  remote-shell)
    shift
    exec nsenter --target "$HOST_B" --net sh -c "$*"
    ;;
esac

folder=$(realpath -m "$1") mpiexec=$2
shift 2
mkdir -p "$folder"/{a,b}
rm -f "$folder"/{a,b}/status
unshare --net sleep infinity &
export HOST_B=$!
while [[ $(readlink "/proc/$HOST_B/ns/net") == "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
ip link add cable type veth peer name cable netns "$HOST_B"
# An IPv6 address would be offered to MPI before it can be used.
plug='ip link set lo up && ip address add "$0/24" dev cable && ip link set cable addrgenmode none up'
[[ -z ${LINK_RATE:-} ]] || plug+=' && tc qdisc add dev cable root tbf rate "$LINK_RATE" burst 1mb latency 50ms'
sh -c "$plug" 10.77.0.1
nsenter --target "$HOST_B" --net sh -c "$plug" 10.77.0.2
for host in $$ "$HOST_B"; do
  until [[ $(nsenter --target "$host" --net ip link show cable) == *'state UP'* ]]; do sleep 0.05; done
done

# Over TCP alone. Left to itself, MPI would find that the two hosts share their memory.
export MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=cable TWO_HOSTS_ROLE=remote-shell
rank=(sh -c '"$@" >log 2>&1; status=$?; echo $status >status; exit $status' rank "$@")
timeout "${TWO_HOSTS_SECONDS:-120}" "$mpiexec" -launcher rsh -launcher-exec "$self" -iface cable \
  -hosts 10.77.0.1,10.77.0.2 -n 1 -wdir "$folder/a" "${rank[@]}" : \
  -n 1 -wdir "$folder/b" "${rank[@]}" &
# mpiexec itself goes on waiting for a host that is cut off.
until [[ -s $folder/a/status && -s $folder/b/status ]] || ! kill -0 $! 2>/dev/null; do sleep 0.1; done
[[ $(cat "$folder"/{a,b}/status) == $'0\n0' ]]
