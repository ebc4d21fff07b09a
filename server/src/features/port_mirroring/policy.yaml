# A mirror makes a node send to any address on the operator's own networks. Neutron lets members do that.
create_tap_mirror: "rule:admin_only"
