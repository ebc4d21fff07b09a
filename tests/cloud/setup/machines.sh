# shellcheck shell=bash disable=SC2154
# Each machine has its own root, host name, network and processes, so the manual's paths, names and
# addresses work as written. No machine has a way out.
#
#   controller  192.0.2.10   the services; it also holds the two wires
#   computeN    192.0.2.1N   on eth0, with physnet1 on eth1
#   outside     192.0.2.100  the clients, with 203.0.113.1 on physnet1

pid() { cat "$run/$1/pid"; }

# on MACHINE COMMAND... runs with an admin's OS_* variables, and with nothing else from here.
on() {
  nsenter --target "$(pid "$1")" --net --mount --uts --pid env --ignore-environment HOME=/root LANG=C.UTF-8 \
    PATH=/opt/openstack/bin:/usr/sbin:/usr/bin OS_NOVA_DISABLE_EVENTLET_PATCHING=true \
    OS_AUTH_URL=http://controller:5000/v3 OS_USERNAME=admin OS_PASSWORD=SECRET OS_PROJECT_NAME=admin \
    OS_USER_DOMAIN_NAME=Default OS_PROJECT_DOMAIN_NAME=Default DEUTERON_URL=http://controller:9696 "${@:2}"
}

# daemon MACHINE NAME COMMAND...
daemon() { on "$1" setsid --fork "${@:3}" >>"$log/$1-$2.log" 2>&1 </dev/null; }

# logged MACHINE NAME COMMAND... shows its output only if it fails.
logged() {
  on "$1" "${@:3}" >>"$log/$1-$2.log" 2>&1 || { tail -n 30 "$log/$1-$2.log" >&2; return 1; }
}

# put MACHINE FILE adds standard input to the file.
# shellcheck disable=SC2016
put() { on "$1" sh -ec 'mkdir -p "${0%/*}"; cat >>"$0"' "$2"; }

await() {
  local deadline=$((SECONDS + 900))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "Gave up on: $*. See the logs in $log." >&2; return 1; }
    sleep 0.5
  done
}

await_port() { await on "$1" bash -c ": </dev/tcp/$2/$3"; }

make_devices() {
  local device
  mount -t tmpfs -o mode=755 none dev
  mkdir dev/{net,pts,shm}
  for device in null zero random urandom tty net/tun; do cp -a "/dev/$device" "dev/$device"; done
  mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
  ln -s pts/ptmx dev/ptmx
  ln -s /proc/self/fd dev/fd
}

# A machine's first process. Killing it is a power cut.
init() {
  local folder=$run/$1
  mount -t overlay -o "lowerdir=$root,upperdir=$folder/upper,workdir=$folder/work" none "$folder/root"
  cd "$folder/root" || return
  make_devices
  mount -t proc none proc
  # Without the cgroups below it, so libvirt leaves the real machine's alone.
  mount -t sysfs none sys
  mount -t tmpfs -o mode=755 none run
  mkdir -p run/{lock,sshd,openvswitch} srv/{tests,log} old
  mount --bind -o ro "$sources" srv/tests
  mount --bind "$log" srv/log
  printf '%s\n' '127.0.0.1 localhost' '192.0.2.10 controller' '192.0.2.11 compute1' '192.0.2.12 compute2' >etc/hosts
  : >etc/resolv.conf
  hostname "$1"
  pivot_root . old
  hash -r
  exec bash -ec 'umount -l /old; ip link set lo up; : >/run/ready; while :; do sleep infinity & wait; done' "$folder"
}

# cable MACHINE INTERFACE WIRE
cable() {
  ip link add "$1-$2" netns "$(pid controller)" type veth peer name "$2" netns "$(pid "$1")"
  # Like a real cable, it carries TCP segments only once they are cut.
  on controller ip link set "$1-$2" up gso_max_segs 1 master "$3"
  on "$1" ip link set "$2" up
}

start_machines() {
  local machine wire own
  mkdir -p "$log"
  for machine in controller "${computes[@]}" outside; do
    mkdir -p "$run/$machine"/{upper,work,root}
    # The tests run on outside, and must see the other machines to use them and to switch one off.
    own=(--pid)
    [[ $machine != outside ]] || own=()
    setsid unshare --net --mount --uts "${own[@]}" --fork --kill-child "$self" init "$machine" \
      >"$log/$machine.log" 2>&1 </dev/null &
    await pgrep --parent $!
    pgrep --parent $! >"$run/$machine/pid"
    disown
    await test -e "/proc/$(pid "$machine")/root/run/ready"
  done
  for wire in management physnet1; do on controller ip link add $wire up type bridge mcast_snooping 0; done
  on controller ip address add 192.0.2.10/24 dev management
  for machine in "${computes[@]}" outside; do
    cable "$machine" eth0 management
    cable "$machine" eth1 physnet1
  done
  for machine in "${computes[@]}"; do on "$machine" ip address add "$(address "$machine")/24" dev eth0; done
  on outside ip address add 192.0.2.100/24 dev eth0
  on outside ip address add 203.0.113.1/24 dev eth1
}

address() { echo "192.0.2.1${1#compute}"; }

down() {
  local folder process
  for folder in "$run"/*/; do
    process=$(cat "$folder/pid" 2>/dev/null) || continue
    # The number may be another process's by now.
    grep -qzxF "${folder%/}" "/proc/$process/cmdline" 2>/dev/null || continue
    kill -KILL -- "-$(ps -o pgid= -p "$process" | tr -d ' ')"
    await test ! -e "/proc/$process/root"
  done
  rm -rf --one-file-system "$run"
}
