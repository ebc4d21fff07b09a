shapes:
  # The core's shape, with the two members that Octavia's clients read.
  Error: {NeutronError: {type: text, message: text, detail: text}, error: object, message: text, faultcode: text, faultstring: text}
  Related: {id: id}
  Statistics:
    {bytes_in: number, bytes_out: number, active_connections: number, total_connections: number, request_errors: number}
  Persistence: {type: SOURCE_IP|HTTP_COOKIE|APP_COOKIE, cookie_name: "text?"}
attributes:
  loadbalancer: {listeners: [object], pools: [object]}
  listener:
    {allowed_cidrs: "prefixes?", insert_headers: {"*": text}, loadbalancers: [Related], default_pool: object, l7policies: [object]}
  pool:
    session_persistence: Persistence?
    members: [object]
    healthmonitor: object
    loadbalancers: [Related]
    listeners: [Related]
    listener_id: id
  healthmonitor: {http_version: "decimal?", pools: [Related]}
  l7policy: {rules: [object], redirect_pool: object}
routes:
  GET lbaas/loadbalancers/{id}/status: {summary: Show the status tree, answer: {statuses: object}}
  GET lbaas/loadbalancers/{id}/statuses: {summary: The same by its older name, answer: {statuses: object}}
  GET lbaas/loadbalancers/{id}/stats: {summary: Count a load balancer's traffic, answer: {stats: Statistics}}
  GET lbaas/listeners/{id}/stats: {summary: Count a listener's traffic, answer: {stats: Statistics}}
  PUT lbaas/loadbalancers/{id}/failover: {summary: Move its HAProxy to another node, status: 202}
  PUT lbaas/pools/{pool_id}/members:
    {summary: Replace a pool's members, query: {additive_only: bool}, body: {members: [MemberCreate]}, status: 202}
  GET lbaas/providers: {summary: List the providers, answer: {providers: [{name: text, description: text}]}}
  GET lbaas/flavors: {summary: List no flavors, answer: {flavors: [object]}}
  GET lbaas/availabilityzones: {summary: List no zones, answer: {availability_zones: [object]}}
  GET lbaas/quotas: {summary: List the projects with quotas of their own, answer: {quotas: [Quota]}}
  GET lbaas/quotas/{project_id}: {summary: Show a project's quotas or the defaults, answer: {quota: Quota}}
  PUT lbaas/quotas/{project_id}: {summary: Set a project's quotas, body: {quota: Quota}, status: 202, answer: {quota: Quota}}
  DELETE lbaas/quotas/{project_id}: {summary: Reset a project's quotas, status: 202}
