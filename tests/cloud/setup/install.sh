# shellcheck shell=bash disable=SC2154
# Installs the file system that every machine starts from. It is Debian 13, because on the userspace
# datapath guests' offloads need a newer Open vSwitch than Debian 12 has.

packages=(
  busybox-static ca-certificates cpio curl dropbear-bin iproute2 iputils-ping kmod procps xz-utils
  libvirt-clients libvirt-daemon libvirt-daemon-driver-qemu libvirt-daemon-log qemu-system-x86 qemu-utils
  mariadb-server memcached rabbitmq-server
  openssh-client openssh-server openvswitch-switch python3-libvirt python3-venv
)

# venv NAME REQUIREMENT...
venv() {
  local folder=/opt/$1
  [[ $(cat "$root$folder/ready" 2>/dev/null) != "$*" ]] || return 0
  echo "Installing ${*:2}"
  cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$root/opt/authorities.pem"
  # shellcheck disable=SC2016
  SSL_CERT_FILE=/opt/authorities.pem PIP_CERT=/opt/authorities.pem PATH=/usr/bin LC_ALL=C \
    unshare --mount-proc="$root/proc" /usr/sbin/chroot "$root" sh -ec '
      python3 -m venv "$0"
      "$0/bin/pip" install --quiet --disable-pip-version-check uv
      "$0/bin/uv" --quiet --no-cache pip install --compile-bytecode --python "$0" "$@"' "$folder" "${@:2}"
  echo "$*" >"$root$folder/ready"
}

# The kernel is only unpacked: guests boot it, and the machines do not.
unpack_kernel() {
  [[ ! -e $root/opt/kernel/ready ]] || return 0
  echo "Unpacking the guests' kernel"
  # shellcheck disable=SC2016
  LC_ALL=C chroot "$root" sh -ec 'cd /tmp
    package=$(apt-cache depends linux-image-cloud-amd64 | sed -n "s/.*Depends: \(linux-image\)/\1/p")
    apt-get download -qq "$package" && dpkg -x "$package"_*.deb /opt/kernel && rm "$package"_*.deb
    ln -sfn usr/lib /opt/kernel/lib && depmod -b /opt/kernel "${package#linux-image-}" && touch /opt/kernel/ready'
}

install_cloud() {
  mkdir -p "$cloud"
  "$project/scripts/debian-root" trixie "$root" "${packages[@]}"
  unpack_kernel
  venv openstack keystone==30.0.0 openstack-placement==16.0.0 glance==33.0.0 nova==34.0.0 \
    python-openstackclient gunicorn pymysql python-memcached
  venv horizon horizon==27.0.0 gunicorn pymemcache
  venv tests tempest==47.0.0 openstacksdk pytest
  # Nova does not depend on libvirt's bindings, which must match the library. Debian's do.
  echo /usr/lib/python3/dist-packages >"$(echo "$root"/opt/openstack/lib/python3*/site-packages)/debian.pth"
}
