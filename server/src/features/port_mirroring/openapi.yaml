attributes:
  tap_service: {status: ACTIVE|DOWN}
  tap_flow: {status: ACTIVE|DOWN|ERROR}
  tap_mirror: {directions: {IN: number, OUT: number, BOTH: number}}
