#!/bin/sh
# Applies what udhcpc puts in the environment to eth0, and records it beside this script.
# shellcheck disable=SC2154 # udhcpc sets the variables.
set -f
cd "${0%/*}" || exit 1

route() {
  if [ "$2" = 0.0.0.0 ]; then
    ip route replace "$1" dev eth0 proto dhcp
  else
    ip route replace "$1" via "$2" dev eth0 proto dhcp onlink
  fi
}

last() { [ ! -e lease4 ] || sed -n "s/^$1=//p" lease4; }

old=$(last ip)
case $1 in
  bound | renew) ;;
  deconfig) [ -z "$old" ] || ip address flush dev eth0 to "$old"; exit ;;
  *) exit ;;
esac
export event="$1" count=$(($(last count) + 1))

[ -z "$old" ] || [ "$old" = "$ip" ] || ip address flush dev eth0 to "$old"
[ -z "$mtu" ] || ip link set eth0 mtu "$mtu"
ip address replace "$ip/${mask:-32}" broadcast + dev eth0

[ "$(last staticroutes) $(last router)" = "$staticroutes $router" ] || ip -4 route flush proto dhcp
# RFC 3442: a client that is given classless routes ignores the router option.
# shellcheck disable=SC2086 # The routes are words, in pairs.
set -- ${staticroutes:-${router:+0.0.0.0/0 ${router%% *}}}
while [ $# -ge 2 ]; do
  route "$1" "$2"
  shift 2
done

{
  [ -z "$search$domain" ] || echo "search ${search:-$domain}"
  for server in $dns; do echo "nameserver $server"; done
} >resolvers-4
set +f
# In place, because running commands have this file mounted.
cat resolvers-* >resolv.conf

env -u PATH -u PWD -u OLDPWD -u SHLVL -u _ >lease4.new && mv lease4.new lease4
