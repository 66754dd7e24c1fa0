# Grafana's own server. Its annotations are right but for the tools below. Some of those need `--enabled-tools`.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  pypi: [mcp-grafana]
  command: [mcp-grafana]
tested: mcp-grafana==2.1.1
keeps_state: false
settings:
  env:
    GRAFANA_USAGE_STATS: disabled   # it would report every caller's use to Grafana Labs
  classify:
    generate_deeplink: read          # it builds an address, and a rule covers short links
    create_datasource: destructive   # Grafana then connects to any address given, and it can replace the default
    install_plugin: destructive      # Grafana runs the plugin's code
    update_incident: destructive     # it overwrites fields, and can resolve the incident
    run_panel_query: destructive     # the caller's variables go into the panel's query, which may be SQL
    # Whatever the server says of these when it is started read-only, they can pass on any query.
    grafana_api_request: destructive
    query_sql: destructive
    query_influxdb: destructive
  isolation: shared      # each call is made with the same token, and nothing is kept between calls
  concurrent_writes: 1   # patching a dashboard reads it and writes it back, so two at once lose one
  audit_args: [uid, dashboardUid, datasourceUid, rule_uid, incidentId, pluginId, operation, method, endpoint]
  rules:
    - tools: [generate_deeplink]
      when: has(args.shorten) && args.shorten != false
      then: write
      reason: A short link is stored in Grafana.
    - tools: [get_panel_image]
      when: has(args.explore) || has(args.variables)
      then: destructive
      reason: "`explore` and `variables` put the caller's text in a query, which may be SQL that writes."
    - tools: [create_snapshot]
      when: has(args.external) && args.external != false
      then: deny
      reason: Leave out `external`. It publishes the dashboard outside this Grafana.
