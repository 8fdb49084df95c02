# A consortium across hospitals, for `nvflare cert`. docs/coordinate-a-study.md has the steps.
name: fedlv
scheme: grpc  # unlike http, it goes through a hospital's HTTPS_PROXY
connection_security: mtls
server:
  host: localhost  # put the server's host name here
  fed_learn_port: 8002
  admin_port: 8002
