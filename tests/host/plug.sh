#!/bin/sh
# usage: plug.sh NAME PORT MAC INSTANCE MTU
# Makes a guest of a namespace, plugs it as os-vif does, and serves its name and a large file by HTTP.
# Its interface keeps the offloads that it comes with.
set -eu
name=$1 port=$2 mac=$3 instance=$4 mtu=$5
tap=tap$(printf %.11s "$port")

ip netns add "$name"
ip link add "$tap" up mtu "$mtu" type veth peer name eth0 address "$mac" netns "$name"
ovs-vsctl --db=tcp:127.0.0.1:6640 --may-exist add-port br-int "$tap" -- set interface "$tap" \
  "external_ids:iface-id=$port" external_ids:iface-status=active \
  "external_ids:attached-mac=$mac" "external_ids:vm-uuid=$instance"

mkdir "/run/$name"
echo "$name" >"/run/$name/name"
head -c 2M /dev/urandom >"/run/$name/large"
ip -n "$name" link set lo up
ip -n "$name" link set eth0 up
ip netns exec "$name" busybox httpd -h "/run/$name" >/dev/null 2>&1
