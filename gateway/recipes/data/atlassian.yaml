# Jira and Confluence. The server marks its reads rightly, and what overwrites or moves something stays destructive.
# Model-labelled: a model gave these classes, after reading the tested version.
# It is not shared, as one slow request to Atlassian holds up its whole process.
match:
  pypi: [mcp-atlassian]   # the npm package of this name is another program, and Atlassian's hosted server has other tools
  command: [mcp-atlassian]
tested: mcp-atlassian==0.23.1
keeps_state: false
settings:
  deny:
    - confluence_upload_attachments   # it takes only files on the gateway's machine
  # These only add, but the server does not say so.
  classify:
    confluence_add_inline_comment: write
    confluence_copy_page: write
    jira_add_worklog: write
    jira_create_customer_request: write   # its attachments are given inline
  concurrent_writes: 1   # changing a section reads the page and writes it back, so two at once lose one
  audit_args: [issue_key, project_key, page_id, content_id, space_key, attachment_id, comment_id]
  rules:
    # The server reads any file under its working folder, which may be the one that holds `.env`.
    - tools: [confluence_create_page, confluence_update_page, confluence_upload_attachment]
      when: has(args.content_file) || has(args.file_path)
      then: deny
      reason: Give the content itself. `content_file` and `file_path` name files on the gateway's machine.
    # It also takes `attachments` from the JSON in two other arguments, where a letter can be written as an escape.
    - tools: [jira_update_issue]
      when: |
        has(args.attachments) || ["fields", "additional_fields"].exists(key,
          key in args && args[key].matches(r'"attachments"\s*:|\\u00[67]'))
      then: deny
      reason: Leave out `attachments`, which names files on the gateway's machine, and write plain letters unescaped.
    - tools: [jira_add_worklog]
      when: has(args.original_estimate) || has(args.remaining_estimate)
      then: destructive
      reason: This replaces the issue's estimate.
