create_trunk:sub_ports: "rule:default"
get_subports: "rule:admin_or_reader"
