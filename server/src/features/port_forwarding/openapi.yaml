attributes:
  floatingip: {port_forwardings: [object]}
