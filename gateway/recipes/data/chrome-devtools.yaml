# A browser for each caller, which forgets its cookies when it stops. It needs Chrome on this machine.
# Model-labelled: a model gave these classes, after reading the tested version.
# Pages reach whatever this machine reaches, private addresses included.
match:
  npm: [chrome-devtools-mcp]
  command: [chrome-devtools-mcp]
tested: chrome-devtools-mcp@1.17.0
# With these, the operator has chosen a browser or a profile.
no_args_with: [--user-data-dir, --auto-connect, --browser-url, -u, --ws-endpoint, -w, --config]
settings:
  args:
    - --isolated   # otherwise one caller could find another's logins in the browser's profile
  env:
    CHROME_DEVTOOLS_MCP_NO_USAGE_STATISTICS: "1"   # it would report every caller's use to Google
    CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS: "1"      # the operator chooses the version
  deny:
    - upload_file         # sends this machine's files to a page
    - take_heapsnapshot   # its only result is a file on this machine
  # Clicking, typing, answering dialogs and scripts stay destructive, as they can do whatever the page can.
  classify:
    # These only look, once the first rule has kept them from saving to a path.
    take_snapshot: read
    take_screenshot: read
    get_network_request: read
    # These move about, reload, or change how the browser looks. The server calls the last two reads.
    navigate_page: write
    new_page: write
    close_page: write
    hover: write
    resize_page: write
    emulate: write
    lighthouse_audit: write
    performance_start_trace: write
    performance_stop_trace: write
    open_devtools: write
    reveal_in_devtools: write
  concurrent_writes: 8   # callers have their own browsers, so one need not wait for another
  audit_args: [url]
  rules:
    - when: args.exists(key, key.matches("(?i)paths?$"))
      then: deny
      reason: Leave out `filePath` and other paths. They name files on the gateway's machine.
    # A `file:` address shows this machine's files, and a `javascript:` or `data:` one runs a script.
    - when: has(args.url) && !args.url.matches("^((?i:https?)://|about:blank$)")
      then: deny
      reason: Give an http or https address.
    - tools: [navigate_page]
      when: has(args.initScript)
      then: destructive
      reason: "`initScript` runs a script in the page."
