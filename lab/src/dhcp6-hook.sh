#!/bin/sh
# Applies what dhclient -6 puts in the environment to eth0, and records it beside this script.
# Prefixes and routes come from router advertisements, which the kernel reads.
# shellcheck disable=SC2154 # dhclient sets the variables.
set -f
cd "${0%/*}" || exit 1

case $reason in
  BOUND6 | RENEW6 | REBIND6) ;;
  EXPIRE6 | RELEASE6) ip address flush dev eth0 to "$old_ip6_address"; exit 0 ;;
  *) exit 0 ;;
esac

[ -z "$new_ip6_address" ] || ip address replace "$new_ip6_address/128" dev eth0 nodad
{
  [ -z "$new_dhcp6_domain_search" ] || echo "search $new_dhcp6_domain_search"
  for server in $new_dhcp6_name_servers; do
    case $server in
      fe80:*) echo "nameserver $server%eth0" ;;
      *) echo "nameserver $server" ;;
    esac
  done
} >resolvers-6
set +f
# In place, because running commands have this file mounted.
cat resolvers-* >resolv.conf

env | sed -n 's/^new_//p' >lease6.new && mv lease6.new lease6
