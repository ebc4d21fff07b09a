attributes:
  port: {resource_request: object}
