# shellcheck shell=bash disable=SC2154
# All that is done about networking. Each step is a block of docs/operators/deploy.md, read from that page.

# block MACHINE HEADING NUMBER prints a code block of that section, with the example's node made this one.
block() {
  local node=$1
  [[ $node == compute* ]] || node=compute1
  awk -v heading="$2" -v wanted="$3" '
    /^```/ { inside = !inside; number += inside && here; next }
    !inside && /^#/ { sub(/^#+ /, ""); here = $0 == heading }
    inside && here && number == wanted { print; found = 1 }
    END { if (!found) { print "docs/operators/deploy.md has no block " wanted " under " heading >"/dev/stderr"; exit 1 } }
  ' "$project/docs/operators/deploy.md" | sed "s/compute1/$node/g; s/192\.0\.2\.11/$(address "$node")/g"
}

type_block() {
  local text
  text=$(block "$@")
  logged "$1" manual bash -exc "$text"
}

# A block that is a file names it in its first line.
write_block() {
  local text
  text=$(block "$@")
  put "$1" "$(sed -n '1s/^# //p' <<<"$text")" <<<"$text"
}

deploy_deuteron() {
  local machine
  for machine in controller "${computes[@]}" outside; do
    put "$machine" /usr/bin/deuteron <"$1"
    on "$machine" chmod +x /usr/bin/deuteron
  done

  type_block controller '1. Keystone' 1
  type_block controller '2. The server' 1
  write_block controller '2. The server' 2
  # The one addition to the manual: no test may send a packet to the standard metadata address.
  daemon controller deuteron env OS_DEUTERON__METADATA_ADDRESS=198.51.100.254 \
    bash -exc "$(block controller '2. The server' 3)"
  await on controller curl -fs http://controller:9696/readyz

  for machine in "${computes[@]}"; do
    start_open_vswitch "$machine"
    type_block "$machine" "Without the kernel's datapath" 1
    type_block "$machine" '3. The nodes' 1
    write_block "$machine" '3. The nodes' 2
    type_block "$machine" '3. The nodes' 3
    daemon "$machine" agent bash -exc "$(block "$machine" '3. The nodes' 4)"
  done
  for machine in controller "${computes[@]}"; do write_block "$machine" '4. Nova' 1; done

  await on outside deuteron doctor
  type_block outside '6. Check' 1
  type_block outside '6. Check' 2
}

# As Debian's service does it, but for loading the kernel's module.
start_open_vswitch() {
  logged "$1" ovs /usr/share/openvswitch/scripts/ovs-ctl --no-ovs-vswitchd --system-id=random start
  daemon "$1" ovs-vswitchd ovs-vswitchd --pidfile
}
