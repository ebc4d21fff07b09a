shapes:
  Lifetime: {units: text, value: number}
attributes:
  ikepolicy: {lifetime: Lifetime}
  ipsecpolicy: {lifetime: Lifetime}
  endpoint_group: {endpoints: [text]}
  ipsec_site_connection: {psk: text, dpd: {action: text, interval: number, timeout: number}}
