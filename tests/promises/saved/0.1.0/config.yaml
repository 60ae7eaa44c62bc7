x-storage: &storage {tags: [storage, 1.10], sudo: true}

roots: [..]
state_dir: state

hosts:
  - name: nas
    <<: *storage
    address: ${SAMPLE_ADDRESS}
    roots: [/srv/saved-sample]
    read_roots: [/var/log]
    compose_paths: [/srv/saved-sample]
  - name: pi
    address: pi.invalid
    user: 010
    port: 2222
    identity_file: pi-key
    ssh_options: [ProxyJump=nas]
    sleeps: true
    docker: false
  - local

policy:
  write: allow
  destroy: ask
  rules:
    - {match: hug.tag.create, hosts: local, do: deny}
    - {match: hug.branch.create, do: ask}
    - {match: uv.project.run, command: "pytest *", effect: destroy, do: allow}
    - {match: scout.write, path: /etc/*, do: deny}

tools: {layout: grouped}

limits:
  timeout: 60
  job_timeout: 600
  inline_seconds: 50
  page_bytes: 50000
  undo_days: 365000     # so that the sample's undos, snapshots and audit rows never expire
  audit_days: 365000

plugins:
  homelab: {ssh_config: "${SAMPLE_SSH_CONFIG}", connect_timeout: 20, compose_cache_seconds: 10}
  uv: {enabled: true}

upstreams:
  notes: {command: notes-mcp, args: [--stdio], env: {NOTES: all}}

http:
  tokens:
    - {name: viewer, token: "${SAMPLE_TOKEN}", policy: {write: deny}, tools: [hug]}
  allowed_hosts: [gate.invalid]
  allowed_origins: ["https://chat.invalid"]
  max_body_bytes: 100000
  requests_per_minute: 60
