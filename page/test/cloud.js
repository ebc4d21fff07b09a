// Builds clouds through the API, as a user would.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

export function deuteron(...words) {
  return execFileSync(process.env.DEUTERON_BIN, words, { encoding: "utf8" });
}

export function client(headers = {}) {
  const send = async (method, path, body) => {
    const response = await fetch(`${process.env.DEUTERON_URL}/v2.0/${path}`, {
      method,
      headers: { connection: "close", ...headers },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    assert(response.ok, `${method} ${path}: ${text}`);
    return text && JSON.parse(text);
  };
  const create = async (kind, fields) => {
    const key = Array.isArray(fields) ? `${kind}s` : kind;
    return (await send("POST", `${kind.replaceAll("_", "-")}s`, { [key]: fields }))[key];
  };
  const post = async (path, kind, fields) => (await send("POST", path, { [kind]: fields }))[kind];
  const network = async (name, cidr, router, fields = {}) => {
    const made = await create("network", { name, ...fields });
    const subnet = await create("subnet", { network_id: made.id, cidr, ip_version: 4, enable_dhcp: !fields["router:external"] });
    if (router) await send("PUT", `routers/${router.id}/add_router_interface`, { subnet_id: subnet.id });
    return made;
  };
  const external = () => {
    const fields = { "router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1" };
    return network("public", "203.0.113.0/24", undefined, fields);
  };
  const router = (name, outside) => create("router", { name, external_gateway_info: { network_id: outside.id } });
  return { send, create, post, network, external, router };
}

export function adminOf(project) {
  return client({ "x-project-id": project, "x-roles": "admin" });
}

// Ten ports, of which nine have guests. The database admits only port 5432.
export async function shop() {
  const api = adminOf("shop");
  const outside = await client().external();
  const edge = await api.router("edge", outside);
  const [web, db] = await api.create("security_group", [{ name: "web" }, { name: "db" }]);
  const allow = (group, port) => ({ security_group_id: group.id, direction: "ingress", protocol: "tcp", port_range_min: port, port_range_max: port });
  await api.create("security_group_rule", [allow(web, 443), allow(db, 5432)]);
  const plan = [
    [await api.network("frontend", "10.0.1.0/24", edge), web, ["web-1", "web-2", "web-3"]],
    [await api.network("services", "10.0.2.0/24", edge), web, ["api-1", "api-2", "queue"]],
    [await api.network("storage", "10.0.3.0/24", edge), db, ["db-replica", "db-primary"]],
    [await api.network("builds", "10.8.0.0/24", await api.router("ci", outside)), web, ["runner", "spare"]],
  ];
  const ports = {};
  for (const [network, group, names] of plan) {
    const made = await api.create("port", names.map((name) => ({ name, network_id: network.id, security_groups: [group.id] })));
    for (const port of made) ports[port.name] = port;
  }
  await api.create("floatingip", { floating_network_id: outside.id, port_id: ports["web-1"].id, floating_ip_address: "203.0.113.80" });
  for (const [index, name] of Object.keys(ports).slice(0, -1).entries()) {
    deuteron("lab", "boot", name, "--node", `node${(index % 3) + 1}`, "--port", ports[name].id);
  }
  return { api, ports, outside, edge, groups: { web, db } };
}

// A balancer on the subnet of the port `beside`, with one listener and its pool.
export async function balance(api, name, beside, protocol, protocol_port, members) {
  const balancer = await api.post("lbaas/loadbalancers", "loadbalancer", { name, vip_subnet_id: beside.fixed_ips[0].subnet_id });
  const listener = await api.post("lbaas/listeners", "listener", { loadbalancer_id: balancer.id, protocol, protocol_port });
  const pool = await api.post("lbaas/pools", "pool", { name: `${name}-pool`, listener_id: listener.id, protocol, lb_algorithm: "SOURCE_IP_PORT" });
  for (const { fixed_ips } of members) {
    await api.post(`lbaas/pools/${pool.id}/members`, "member", { address: fixed_ips[0].ip_address, protocol_port });
  }
  return { ...balancer, pool };
}

// Gives each project a router and a network of each size.
export async function crowd(outside, projects, sizes) {
  for (const project of projects) {
    const api = adminOf(project);
    await api.send("PUT", `quotas/${project}`, { quota: { port: -1 } });
    const router = await api.router(`${project}-gw`, outside);
    for (const [index, size] of sizes.entries()) {
      const name = `${project}-${["web", "app", "data", "batch"][index]}`;
      const { id } = await api.network(name, `10.${index}.0.0/16`, router);
      await api.create("port", Array.from({ length: size }, (_, number) => ({ name: `${name}-${number + 1}`, network_id: id })));
    }
  }
}
