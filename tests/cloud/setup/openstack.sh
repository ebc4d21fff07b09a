# shellcheck shell=bash disable=SC2154
# The rest of OpenStack, unchanged, as an operator has it before Deuteron comes. Nothing here is about networking.

# configure MACHINE SERVICE FILE
configure() {
  sed "s/@SERVICE@/$2/; s/@ADDRESS@/$(on "$1" getent hosts "$1" | cut -d' ' -f1)/" \
    "$sources/etc/common.conf" "$sources/etc/$3" | put "$1" "/etc/$2/$3"
}

# wsgi NAME VENV MODULE PORT. The applications read the command line, so gunicorn is given a file.
wsgi() {
  printf '%s\n' "wsgi_app = '$3:application'" "bind = '192.0.2.10:$4'" 'threads = 8' 'timeout = 600' 'keepalive = 0' |
    put controller "/etc/wsgi/$1/gunicorn.conf.py"
  daemon controller "$1" env --chdir "/etc/wsgi/$1" "/opt/$2/bin/gunicorn"
}

start_infrastructure() {
  local database
  put controller /etc/rabbitmq/rabbitmq.conf <<<'loopback_users = none'
  daemon controller rabbitmq env RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none' \
    /usr/lib/rabbitmq/bin/rabbitmq-server
  daemon controller memcached memcached --user memcache --listen 192.0.2.10
  on controller install -d -o mysql /run/mysqld
  daemon controller mariadb mariadbd --user=mysql --bind-address=192.0.2.10 --skip-name-resolve --max-connections=500
  await on controller mariadb -e 'SELECT 1'
  for database in keystone placement glance nova nova_api nova_cell0; do
    echo "CREATE DATABASE $database; GRANT ALL ON $database.* TO openstack IDENTIFIED BY 'SECRET';"
  done | on controller mariadb
}

start_services() {
  configure controller keystone keystone.conf
  configure controller placement placement.conf
  configure controller glance glance-api.conf
  on controller cp /opt/openstack/etc/glance/glance-api-paste.ini /etc/glance/
  # shellcheck disable=SC2016
  logged controller keystone sh -ec '
    keystone-manage db_sync
    for keys in fernet credential; do keystone-manage ${keys}_setup --keystone-user root --keystone-group root; done
    keystone-manage bootstrap --bootstrap-password SECRET --bootstrap-region-id RegionOne \
      --bootstrap-public-url $OS_AUTH_URL --bootstrap-internal-url $OS_AUTH_URL' &
  logged controller glance glance-manage --config-file /etc/glance/glance-api.conf db_sync
  wait $!
  wsgi keystone openstack keystone.wsgi.api 5000
  wsgi placement openstack placement.wsgi.api 8778
  wsgi glance openstack glance.wsgi.api 9292
  put controller "$(on controller sh -c 'echo /opt/horizon/lib/*/site-packages/openstack_dashboard/local')/local_settings.py" \
    <"$sources/etc/horizon_settings.py"
  logged controller horizon env DJANGO_SETTINGS_MODULE=openstack_dashboard.settings \
    /opt/horizon/bin/django-admin collectstatic --noinput --link
  wsgi horizon horizon openstack_dashboard.wsgi 8080
  await_port controller controller 5000
  logged controller catalogue python /srv/tests/setup/catalogue.py
}

# Cold migrations copy disks by SSH, and live ones by libvirt's own port.
start_hypervisor() {
  printf '%s\n' 'listen_tls = 0' 'listen_tcp = 1' 'auth_tcp = "none"' 'auth_unix_rw = "none"' 'auth_unix_ro = "none"' \
    "host_uuid = \"$(cat /proc/sys/kernel/random/uuid)\"" | put "$1" /etc/libvirt/libvirtd.conf
  printf '%s\n' 'user = "root"' 'group = "root"' 'security_driver = "none"' 'cgroup_controllers = []' \
    'namespaces = []' 'remember_owner = 0' | put "$1" /etc/libvirt/qemu.conf
  printf '%s\n' 'StrictHostKeyChecking accept-new' 'IdentityFile /etc/ssh/ssh_host_ed25519_key' | put "$1" /root/.ssh/config
  put "$1" /root/.ssh/authorized_keys <"$root/etc/ssh/ssh_host_ed25519_key.pub"
  daemon "$1" sshd /usr/sbin/sshd -De
  daemon "$1" virtlogd virtlogd
  daemon "$1" libvirtd libvirtd --listen
}

has_all_hosts() {
  [[ $(on controller mariadb -Ne 'SELECT COUNT(DISTINCT resource_provider_id) FROM placement.inventories') == "${#computes[@]}" ]]
}

start_nova() {
  local machine
  for machine in controller "${computes[@]}"; do
    configure "$machine" nova nova.conf
    on "$machine" sh -ec 'cp -r /opt/openstack/etc/nova /etc/; mkdir -p /var/lib/nova/instances'
  done
  for machine in "${computes[@]}"; do start_hypervisor "$machine"; done
  await_port controller controller 5672
  logged controller nova-manage sh -ec 'nova-manage api_db sync; nova-manage cell_v2 map_cell0
    nova-manage cell_v2 create_cell --name cell1; nova-manage db sync'
  wsgi nova-api openstack nova.wsgi.osapi_compute 8774
  wsgi nova-metadata openstack nova.wsgi.metadata 8775
  await on controller curl -fs http://controller:8778/
  daemon controller nova-conductor nova-conductor
  daemon controller nova-scheduler nova-scheduler
  for machine in "${computes[@]}"; do
    await on "$machine" virsh version
    daemon "$machine" nova nova-compute
  done
  await has_all_hosts
  logged controller nova-manage nova-manage cell_v2 discover_hosts
}

add_image() {
  logged controller image /srv/tests/guest/build /tmp/guest
  logged controller image python /srv/tests/setup/image.py /tmp/guest
}
