# What the OpenAPI document needs and a declaration does not give. shape.rs has the notation.

shapes:
  Error: {NeutronError: {type: text, message: text, detail: text}, error: object, message: text}
  Link: {rel: text, href: text}
  Extension: {alias: text, name: text, description: text, links: [Link], updated: time}
  Route: {destination: prefix, nexthop: address}
  FixedIp: {subnet_id: id, ip_address: address}
  GatewayInfo: {network_id: id, enable_snat: bool, external_fixed_ips: [FixedIp]}
  PortDetails:
    {name: text, network_id: id, mac_address: mac, admin_state_up: bool, status: text, device_id: text, device_owner: text}
  Binding: {host: text, status: ACTIVE|INACTIVE, vif_type: text, vif_details: object, vnic_type: text, profile: object}
  WantedBinding: {host: text, vnic_type: text, profile: "object?"}
  NamedInterface: {subnet_id: id, port_id: id}
  Interface: {id: id, project_id: text, tenant_id: text, port_id: id, network_id: id, subnet_id: "id?", subnet_ids: [id]}
  Quota: {project_id: text, tenant_id: text, force: bool, check_limit: bool, "*": number}
  Topology: {id: text, project_id: text, tenant_id: text}
  IpAvailability:
    network_id: id
    network_name: text
    project_id: text
    tenant_id: text
    total_ips: number
    used_ips: number
    subnet_ip_availability:
      - {subnet_id: id, subnet_name: text, cidr: prefix, ip_version: number, total_ips: number, used_ips: number}

# Attributes that have an inner structure, or fewer values than their type.
attributes:
  agent:
    availability_zone: text?
    configurations: object
    created_at: text
    heartbeat_timestamp: text
    started_at: text
  default_security_group_rule:
    direction: ingress|egress
    ethertype: IPv4|IPv6
    remote_group_id: text?
  flavor:
    service_profiles: [id]
  floatingip:
    port_details: PortDetails?
    status: ACTIVE|DOWN|ERROR
    subnet_id: id
  network:
    availability_zones: [text]
    ipv4_address_scope: id?
    ipv6_address_scope: id?
    mtu: number
    segments: [{provider:network_type: text, provider:physical_network: "text?", provider:segmentation_id: "number?"}]
    status: ACTIVE|DOWN
    subnets: [id]
  port:
    allowed_address_pairs: [{ip_address: text, mac_address: mac}]
    binding:vif_details: object
    dns_assignment: [{ip_address: address, hostname: text, fqdn: text}]
    extra_dhcp_opts: [{opt_name: text, opt_value: "text?", ip_version: number}]
    fixed_ips: [FixedIp]
    mac_address: mac
    security_groups: [id]
  rbac_policy:
    action: access_as_shared|access_as_external
  router:
    availability_zones: [text]
    external_gateway_info: GatewayInfo?
    flavor_id: id?
  security_group:
    security_group_rules: [object]
  security_group_rule:
    description: text?
    direction: ingress|egress
    ethertype: IPv4|IPv6
  subnet:
    allocation_pools: [{start: address, end: address}]
    ipv6_address_mode: slaac|dhcpv6-stateful|dhcpv6-stateless?
    ipv6_ra_mode: slaac|dhcpv6-stateful|dhcpv6-stateless?

discovery:
  GET: {summary: List the collections, answer: {resources: [{name: text, collection: text, links: [Link]}]}}
  GET extensions: {summary: List the extensions, answer: {extensions: [Extension]}}
  GET extensions/{alias}: {summary: Show one extension, answer: {extension: Extension}}
  GET openapi.json: {summary: This document, answer: object}

# Actions, and plugins' own routes. Only those that are served appear.
routes:
  PUT address-groups/{id}/add_addresses:
    {summary: Add prefixes, body: {addresses: [text]}, answer: {address_group: AddressGroup}}
  PUT address-groups/{id}/remove_addresses:
    {summary: Remove prefixes, body: {addresses: [text]}, answer: {address_group: AddressGroup}}
  PUT subnetpools/{id}/add_prefixes: {summary: Add prefixes, body: {prefixes: [prefix]}, answer: {prefixes: [prefix]}}
  PUT subnetpools/{id}/remove_prefixes: {summary: Remove prefixes, body: {prefixes: [prefix]}, answer: {prefixes: [prefix]}}

  GET ports/{id}/bindings:
    summary: List a port's bindings
    query: {host: [text], status: [ACTIVE|INACTIVE], vif_type: [text], vnic_type: [text], fields: [text]}
    answer: {bindings: [Binding]}
  POST ports/{id}/bindings:
    {summary: Bind a port on a further host, body: {binding: WantedBinding}, status: 201, answer: {binding: Binding}}
  GET ports/{id}/bindings/{host}: {summary: Show one binding, answer: {binding: Binding}}
  PUT ports/{id}/bindings/{host}: {summary: Update one binding, body: {binding: WantedBinding}, answer: {binding: Binding}}
  DELETE ports/{id}/bindings/{host}: {summary: Delete one binding}
  PUT ports/{id}/bindings/{host}/activate: {summary: Make a binding the active one, answer: Binding}

  PUT routers/{id}/add_router_interface: {summary: Attach a subnet or a port, body: NamedInterface, answer: Interface}
  PUT routers/{id}/remove_router_interface: {summary: Detach a subnet or a port, body: NamedInterface, answer: Interface}
  PUT routers/{id}/add_extraroutes: {summary: Add routes, body: {router: {routes: [Route]}}, answer: {router: Router}}
  PUT routers/{id}/remove_extraroutes: {summary: Remove routes, body: {router: {routes: [Route]}}, answer: {router: Router}}

  GET routers/{id}/l3-agents: {summary: List a router's gateway nodes, answer: {agents: [Agent]}}
  GET agents/{id}/l3-routers: {summary: List a gateway node's routers, answer: {routers: [Router]}}
  POST agents/{id}/l3-routers: {summary: Put a router on a node, body: {router_id: id}, status: 201, answer: object}
  DELETE agents/{id}/l3-routers/{router_id}: {summary: Take a router off a node}

  GET networks/{id}/dhcp-agents: {summary: List a network's DHCP agents, answer: {agents: [Agent]}}
  GET agents/{id}/dhcp-networks: {summary: List a DHCP agent's networks, answer: {networks: [Network]}}
  POST agents/{id}/dhcp-networks: {summary: Have a DHCP agent list a network, body: {network_id: id}, status: 201}
  DELETE agents/{id}/dhcp-networks/{network_id}: {summary: Take a network off a DHCP agent's list}
  GET availability_zones:
    summary: List the zones
    query: {name: [text], resource: [network|router], state: [available|unavailable], fields: [text]}
    answer: {availability_zones: [{name: text, resource: network|router, state: available|unavailable}]}

  POST flavors/{id}/service_profiles:
    {summary: Give a flavor a profile, body: {service_profile: {id: id}}, status: 201, answer: {service_profile: {id: id}}}
  DELETE flavors/{id}/service_profiles/{profile_id}: {summary: Take a profile off a flavor}

  GET quotas: {summary: List the projects that have quotas of their own, answer: {quotas: [Quota]}}
  GET quotas/project: {summary: Name the caller's project, answer: {project: {project_id: text}}}
  GET quotas/tenant: {summary: Name the caller's project, answer: {tenant: {tenant_id: text}}}
  GET quotas/{project_id}: {summary: Show a project's quotas, answer: {quota: Quota}}
  PUT quotas/{project_id}: {summary: Set a project's quotas, body: {quota: Quota}, answer: {quota: Quota}}
  DELETE quotas/{project_id}: {summary: Return a project to the default quotas}
  GET quotas/{project_id}/default: {summary: Show the default quotas, answer: {quota: Quota}}
  GET quotas/{project_id}/details:
    {summary: Show how much of each quota is used, answer: {quota: {"*": {limit: number, used: number, reserved: number}}}}

  GET auto-allocated-topology/{project_id}:
    summary: Show a project's automatic network, which is made if need be
    query: {fields: text}
    answer: {auto_allocated_topology: Topology}
  DELETE auto-allocated-topology/{project_id}: {summary: Delete a project's automatic network and router}

  GET network-ip-availabilities:
    summary: List how full each network is
    query: {network_id: [id], network_name: [text], project_id: [text], tenant_id: [text], ip_version: [number], fields: [text]}
    answer: {network_ip_availabilities: [IpAvailability]}
  GET network-ip-availabilities/{id}: {summary: Show how full a network is, answer: {network_ip_availability: IpAvailability}}
  GET floatingip-pools:
    summary: List the subnets that floating IPs can come from
    query: {subnet_id: [id], subnet_name: [text], network_id: [id], cidr: [prefix], fields: [text]}
    answer:
      floatingip_pools: [{subnet_id: id, subnet_name: text, network_id: id, cidr: prefix, project_id: text, tenant_id: text}]
  GET service-providers:
    summary: List the providers of services
    query: {service_type: [text], name: [text], fields: [text]}
    answer: {service_providers: [{service_type: text, name: text, default: bool}]}
