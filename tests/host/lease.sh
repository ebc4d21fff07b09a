#!/bin/sh
# Applies the lease that udhcpc has got for a guest.
# shellcheck disable=SC2154,SC2086 # udhcpc sets the variables, and the routes are words in pairs.
set -e
[ "$1" = bound ] || exit 0
ip link set eth0 mtu "$mtu"
ip address replace "$ip/$mask" dev eth0
set -- $staticroutes
while [ $# -ge 2 ]; do
  ip route replace "$1" via "$2" dev eth0
  shift 2
done
