# A working configuration on the bundled servers. With Wicket's Python first on the PATH:
#   wicket lock -c config/example.yaml
#   wicket key dana --persona engineer -c config/example.yaml
#   wicket serve -c config/example.yaml
listen: 127.0.0.1:8300

servers:
  tracker:
    command: python
    args: [-m, gateway.demo.servers.tracker, "${server_dir}"]
    deny: [delete_issue]            # nobody gets this tool
    audit_args: [number, title]     # these values are recorded
  files:
    command: python
    args: [-m, gateway.demo.servers.files, "${caller_dir}"]   # each caller has their own folder
    classify: {write_file: write}
  deploy:
    command: python
    args: [-m, gateway.demo.servers.deploy]
    prefix: policy
    timeout: 10s

personas:
  analyst: {access: read, servers: [tracker, deploy]}
  engineer: {access: write}

callers:
