# CloudWatch's logs, metrics and alarms. AWS bills log queries by the data scanned, so consider a `rate_limit`.
# Model-labelled: a model gave these classes, after reading the tested version.
# It is not shared, as one slow request to AWS holds up its whole process.
match:
  pypi: [awslabs.cloudwatch-mcp-server]
tested: awslabs.cloudwatch-mcp-server==0.3.1
keeps_state: false
settings:
  # It has no annotations. Neither query language can change anything, and recommendations are not applied.
  classify:
    analyze_log_group: read
    analyze_metric: read
    describe_log_groups: read
    execute_cwl_insights_batch: read
    execute_log_insights_query: read
    execute_promql_query: read
    execute_promql_range_query: read
    get_active_alarms: read
    get_alarm_history: read
    get_logs_insight_query_results: read
    get_metric_data: read
    get_metric_metadata: read
    get_promql_label_values: read
    get_promql_labels: read
    get_promql_series: read
    get_recommended_metric_alarms: read
    recommend_indexes_account: read
    recommend_indexes_loggroup: read
    cancel_logs_insight_query: write   # it can stop someone else's query, which they can run again
  audit_args: [region, regions, log_group_names, log_group_identifiers, log_group_arn, namespace, alarm_name, query_id]
  rules:
    # The operator chooses the account with AWS_PROFILE.
    - when: has(args.profile_name) && args.profile_name != null
      then: deny
      reason: Leave out `profile_name`. It picks among the AWS credentials on the gateway's machine.
    # The server puts the name, unescaped, into the address of a signed request.
    - tools: [get_promql_label_values]
      when: args.label_name.matches(r"[?#%\\]|\.\.")
      then: deny
      reason: Give the name of a label, not part of an address.
