# Neutron's default. Tempest creates tap mirrors as a member.
create_tap_mirror: "rule:admin_or_member"
