# Where the default policy differs from what a resource's declaration gives: that readers of a project
# read its records, its members write them, and admins do both everywhere.

# Who the caller is.
context_is_admin: "role:admin"
context_is_advsvc: "role:advsvc"
context_with_global_access: "!"
context_can_set_project_id: "!"
service_api: "role:service"
admin_only: "rule:context_is_admin"
admin_or_service: "rule:admin_only or rule:service_api"

# What the caller is to the target.
owner: "project_id:%(project_id)s"
network_owner: "project_id:%(network:project_id)s"
sg_owner: "project_id:%(security_group:project_id)s"
ext_parent_owner: "project_id:%(ext_parent:project_id)s"
admin_or_reader: "rule:admin_only or role:reader and rule:owner"
admin_or_member: "rule:admin_only or role:member and rule:owner"
admin_or_manager: "rule:admin_only or role:manager and rule:owner"
admin_or_network_reader: "rule:admin_only or role:reader and rule:network_owner"
admin_or_network_member: "rule:admin_only or role:member and rule:network_owner"
admin_or_parent_reader: "rule:admin_only or role:reader and rule:ext_parent_owner"
admin_or_parent_member: "rule:admin_only or role:member and rule:ext_parent_owner"
admin_or_parent_manager: "rule:admin_only or role:manager and rule:ext_parent_owner"
runs_network: "rule:admin_or_network_member or rule:service_api"
either_member: "rule:admin_or_member or rule:admin_or_network_member"

# What the target is.
shared: "field:networks:shared=True"
external: "field:networks:router:external=True"
external_network: "field:subnets:router:external=True"
shared_subnetpools: "field:subnetpools:shared=True"
shared_address_scopes: "field:address_scopes:shared=True"
shared_address_groups: "field:address_groups:shared=True"
shared_security_group: "field:security_groups:shared=True"
rule_default_sg: "field:security_group_rules:belongs_to_default_sg=True"
network_device: "field:port:device_owner=~^network:"
compute_device: "field:port:device_owner=~^compute:"
baremetal_device: "field:port:device_owner=~^baremetal:"
manila_device: "field:port:device_owner=~^manila:"

# Names that operators' files rely on.
regular_user: "@"
admin_or_owner: "rule:admin_only or rule:owner"
admin_or_network_owner: "rule:admin_only or rule:network_owner"
admin_owner_or_network_owner: "rule:owner or rule:admin_or_network_owner"
admin_or_sg_owner: "rule:admin_only or rule:sg_owner"
admin_owner_or_sg_owner: "rule:owner or rule:admin_or_sg_owner"
admin_or_ext_parent_owner: "rule:admin_only or rule:ext_parent_owner"
admin_or_data_plane_int: "rule:admin_only or role:data_plane_integrator"

# Neutron guards these attributes and has no rules for them, so they fall to this one.
default: "rule:admin_or_owner"
create_network:mtu: "rule:default"
update_network:mtu: "rule:default"
create_rbac_policy:action: "rule:default"
create_rbac_policy:object_id: "rule:default"
create_rbac_policy:object_type: "rule:default"
create_router:flavor_id: "rule:default"

get_network: "rule:admin_or_reader or rule:service_api or rule:context_is_advsvc or rule:shared or rule:external"
get_network:tags: "rule:admin_or_reader or rule:context_is_advsvc or rule:shared or rule:external"
create_network:port_security_enabled: "rule:admin_or_member"
update_network:port_security_enabled: "rule:admin_or_member"

get_subnet: >-
  rule:admin_or_reader or rule:service_api or rule:admin_or_network_reader
  or rule:shared or rule:external_network
get_subnet:tags: "rule:admin_or_reader or rule:admin_or_network_reader or rule:shared or rule:external_network"
create_subnet: "rule:admin_or_network_member"
create_subnet:tags: "rule:either_member"
update_subnet: "rule:either_member"
update_subnet:tags: "rule:either_member"
delete_subnet: "rule:either_member"
delete_subnet:tags: "rule:either_member"

get_subnetpool: "rule:admin_or_reader or rule:shared_subnetpools"
get_subnetpool:tags: "rule:admin_or_reader or rule:shared_subnetpools"
get_address_scope: "rule:admin_or_reader or rule:shared_address_scopes"
get_address_group: "rule:admin_or_reader or rule:shared_address_groups"
get_security_group: "rule:admin_or_reader or rule:shared_security_group"
get_security_group:tags: "rule:admin_or_reader or rule:shared_security_group"

restrict_wildcard: "rule:admin_only or not field:rbac_policy:target_tenant=*"
create_rbac_policy:target_tenant: "rule:restrict_wildcard"
update_rbac_policy:target_tenant: "rule:restrict_wildcard"

get_port: "rule:admin_or_reader or rule:service_api or rule:admin_or_network_reader"
get_port:binding:host_id: "rule:admin_or_service"
get_port:binding:profile: "rule:admin_or_service"
get_port:binding:vif_details: "rule:admin_or_service"
get_port:binding:vif_type: "rule:admin_or_service"
get_port:tags: "rule:admin_or_reader or rule:admin_or_network_reader or rule:context_is_advsvc"

create_port: "rule:runs_network or rule:shared"
create_port:allowed_address_pairs: "rule:runs_network"
create_port:allowed_address_pairs:ip_address: "rule:runs_network"
create_port:allowed_address_pairs:mac_address: "rule:runs_network"
create_port:binding:host_id: "rule:admin_or_service"
create_port:binding:profile: "rule:service_api"
create_port:binding:vnic_type: "rule:admin_or_member or rule:service_api"
create_port:device_id: "rule:admin_or_member or rule:service_api"
create_port:device_owner: "rule:runs_network or not rule:network_device"
create_port:fixed_ips: "rule:runs_network or rule:shared"
create_port:fixed_ips:ip_address: "rule:runs_network"
create_port:fixed_ips:subnet_id: "rule:runs_network or rule:shared"
create_port:mac_address: "rule:runs_network"
create_port:port_security_enabled: "rule:runs_network"
create_port:tags: "rule:admin_or_member or rule:context_is_advsvc"

update_port: "rule:admin_or_member or rule:service_api"
update_port:allowed_address_pairs: "rule:runs_network"
update_port:allowed_address_pairs:ip_address: "rule:runs_network"
update_port:allowed_address_pairs:mac_address: "rule:runs_network"
update_port:binding:host_id: "rule:admin_or_service"
update_port:binding:profile: "rule:service_api"
update_port:binding:vnic_type: "rule:admin_or_member or rule:service_api"
update_port:device_id: "rule:admin_or_member or rule:service_api"
update_port:device_owner: "rule:runs_network or not rule:network_device"
update_port:fixed_ips: "rule:runs_network"
update_port:fixed_ips:ip_address: "rule:runs_network"
update_port:fixed_ips:subnet_id: "rule:runs_network or rule:shared"
update_port:mac_address: "rule:admin_or_service or role:manager and rule:network_owner"
update_port:port_security_enabled: "rule:runs_network"
update_port:tags: "rule:admin_or_member or rule:context_is_advsvc"

# A port that another service has attached is deleted through that service.
delete_port: >-
  rule:admin_or_service or rule:either_member and
  (service_roles:service or not (rule:compute_device or rule:baremetal_device or rule:manila_device))
delete_port:tags: "rule:either_member or rule:context_is_advsvc"

get_port_binding: "rule:admin_or_service"
create_port_binding: "rule:service_api"
update_port_binding: "rule:service_api"
delete_port_binding: "rule:service_api"
activate: "rule:service_api"

create_router:external_gateway_info: "rule:admin_or_member"
create_router:external_gateway_info:network_id: "rule:admin_or_member"
create_router:external_gateway_info:enable_snat: "rule:admin_only"
create_router:external_gateway_info:external_fixed_ips: "rule:admin_only"
update_router:external_gateway_info: "rule:admin_or_member"
update_router:external_gateway_info:network_id: "rule:admin_or_member"
update_router:external_gateway_info:enable_snat: "rule:admin_only"
update_router:external_gateway_info:external_fixed_ips: "rule:admin_only"

create_floatingip:floating_ip_address: "rule:admin_or_manager"
create_floatingip:router_id: "rule:admin_or_member"
update_floatingip:router_id: "rule:admin_or_member"

get_security_group_rule: "rule:admin_only or role:reader and rule:sg_owner"
create_security_group_rule: "rule:admin_only or role:member and rule:sg_owner"
delete_security_group_rule: "rule:admin_only or role:member and rule:sg_owner"
get_default_security_group_rule: "role:reader"
create_default_security_group_rule: "rule:admin_only"
update_default_security_group_rule: "rule:admin_only"
delete_default_security_group_rule: "rule:admin_only"

# A project can always read its own quotas.
get_quota: "rule:admin_or_manager"
update_quota: "rule:admin_only"
delete_quota: "rule:admin_only"

get_network_ip_availability: "rule:admin_or_service"
get_floatingip_pool: "rule:admin_or_reader"
get_service_provider: "role:reader"
get_auto_allocated_topology: "rule:admin_or_reader"
delete_auto_allocated_topology: "rule:admin_or_member"

create_agent: "rule:admin_only"
get_agent: "rule:admin_only"
update_agent: "rule:admin_only"
delete_agent: "rule:admin_only"
get_l3-agents: "rule:admin_only"
get_l3-routers: "rule:admin_only"
create_l3-router: "rule:admin_only"
delete_l3-router: "rule:admin_only"
get_dhcp-agents: "rule:admin_only"
get_dhcp-networks: "rule:admin_only"
create_dhcp-network: "rule:admin_only"
delete_dhcp-network: "rule:admin_only"
get_availability_zone: "role:reader"

get_flavor: "role:reader"
create_flavor: "rule:admin_only"
update_flavor: "rule:admin_only"
delete_flavor: "rule:admin_only"
get_service_profile: "rule:admin_only"
create_service_profile: "rule:admin_only"
update_service_profile: "rule:admin_only"
delete_service_profile: "rule:admin_only"
create_flavor_service_profile: "rule:admin_only"
delete_flavor_service_profile: "rule:admin_only"

# Everything under /deuteron/v1 that has no rule of its own, but the agents' route.
use_operator_api: "rule:admin_only"
# Needed as well for any of it that is not a read, such as an import, an override or a join token.
change_through_operator_api: "rule:admin_only"
# It shows only the records and attributes that the rules above allow.
get_topology: "@"
trace_packet: "rule:admin_or_reader"
# A live trace sends a real packet.
send_trace_packet: "rule:admin_or_member"
# With "rule:admin_or_member", members may capture on the ports of their own guests.
capture_packets: "rule:admin_only"
