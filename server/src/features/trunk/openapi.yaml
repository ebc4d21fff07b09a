shapes:
  Subport: {port_id: id, segmentation_type: vlan|inherit, segmentation_id: number, mac_address: mac}
attributes:
  trunk: {sub_ports: [Subport], status: ACTIVE|DEGRADED|DOWN}
  port: {trunk_details: {trunk_id: id, sub_ports: [Subport]}}
routes:
  GET trunks/{id}/get_subports: {summary: List a trunk's subports, answer: {sub_ports: [Subport]}}
  PUT trunks/{id}/add_subports: {summary: Add subports, body: {sub_ports: [Subport]}, answer: Trunk}
  PUT trunks/{id}/remove_subports: {summary: Remove subports, body: {sub_ports: [Subport]}, answer: Trunk}
