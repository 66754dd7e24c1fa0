# Runs kubectl and Helm. Any caller can name any context, so give it a KUBECONFIG that holds only what they may reach.
# Model-labelled: a model gave these classes, after reading the tested version.
# Creating and applying stay destructive, as a new pod or role can do anything in the cluster.
match:
  npm: [mcp-server-kubernetes]
  command: [mcp-server-kubernetes]
tested: mcp-server-kubernetes@4.1.7
settings:
  deny:
    - kubectl_generic     # any kubectl command, so it can print the credentials or copy this machine's files
    - port_forward        # opens a port on this machine, which then leads into the cluster with no key
    - stop_port_forward   # it has nothing to stop
  classify:
    kubectl_reconnect: write   # it renews the server's own connections
  audit_args: [context, namespace, resourceType, name, nodeName, operation, subCommand, chart]
  rules:
    # The server calls this tool a read.
    - tools: [kubectl_context]
      when: has(args.operation) && args.operation == "set"
      then: destructive
      reason: This rewrites the kubeconfig, and so sends every caller's commands to another cluster.
    # The server masks a secret's `data`, but not the copy that `kubectl apply` leaves in an annotation.
    - tools: [kubectl_get, kubectl_describe]
      when: |
        args.resourceType.matches(r"(?i)(^|,)\s*secrets?\s*([.,/]|$)")
          || (has(args.name) && args.name.matches(r"(?i)^\s*secrets?(\.[^/]*)?/"))
      then: destructive
      reason: Whoever reads a secret can do all that it allows.
    - when: '["filename", "fromFile", "patchFile", "valuesFile"].exists(key, key in args)'
      then: deny
      reason: Give the content itself. `filename` and its like name files on the gateway's machine.
    - tools: [install_helm_chart, upgrade_helm_chart]
      when: args.chart.matches(r"(?i)^([/\\.~]|[a-z]:|file:)|\.\.")
      then: deny
      reason: Name a chart in a repository, not a folder on the gateway's machine.
    # Only some of the server's tools check this themselves.
    - when: |
        ["name", "resourceType", "resource", "nodeName"].exists(key, key in args && args[key].startsWith("-"))
      then: deny
      reason: Name a resource, not an option.
    - tools: [kubectl_logs]
      when: has(args.follow) && args.follow != false
      then: deny
      reason: Leave out `follow`. The server would answer nothing until the container stops.
