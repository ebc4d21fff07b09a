# A connection shows its pre-shared key, so readers may not see it.
get_ipsec_site_connection: "rule:admin_or_member"
