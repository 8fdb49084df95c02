# What poc/run.sh provisions: mutual TLS on loopback. It picks a free port and adds one client a site.
# Real hospitals make their own keys instead, under profile.yaml.
api_version: 3
name: fedlv
description: Personalised federated left-ventricle segmentation

participants:
  # NVFlare binds every interface unless the server is named localhost.
  - name: localhost
    type: server
    org: consortium
    fed_learn_port: 8002
  - name: coordinator@fedlv.example
    type: admin
    org: consortium
    role: project_admin

builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
    args:
      config_folder: config
  - path: nvflare.lighter.impl.cert.CertBuilder
  - path: nvflare.lighter.impl.signature.SignatureBuilder
