attributes:
  firewall_group: {ports: [id], status: ACTIVE|INACTIVE|DOWN|ERROR}
  firewall_policy: {firewall_rules: [id]}
  firewall_rule: {firewall_policy_id: [id], position: "number?"}
routes:
  PUT fwaas/firewall_policies/{id}/insert_rule:
    summary: Put a rule in a policy, first or beside another
    body: {firewall_rule_id: id, insert_before: text, insert_after: text}
    answer: FirewallPolicy
  PUT fwaas/firewall_policies/{id}/remove_rule:
    {summary: Take a rule out of a policy, body: {firewall_rule_id: id}, answer: FirewallPolicy}
