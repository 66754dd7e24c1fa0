# A browser for each caller, which forgets its cookies when it stops. It needs Chrome on this machine.
# Pages reach whatever this machine reaches, private addresses included.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  npm: ["@playwright/mcp"]
  command: [playwright-mcp, mcp-server-playwright]
tested: "@playwright/mcp@0.0.88"
# With these, the operator has chosen a browser or a profile.
no_args_with: [--user-data-dir, --cdp-endpoint, --endpoint, --extension, --config]
settings:
  args:
    - --isolated     # otherwise one caller could find another's logins in the browser's profile
    - --no-webmcp    # otherwise a page can add tools
    - --output-dir
    - ${caller_dir}
  deny:
    - browser_run_code*     # runs code in the server's own process
    - browser_file_upload   # sends this machine's files to a page
  # The server calls every action destructive. Moving about is a write here; clicking, typing and scripts stay so.
  classify:
    browser_navigate*: write
    browser_tabs: write
    browser_hover: write
    browser_resize: write
    browser_emulate_media: write
    browser_close: write
  concurrent_writes: 8   # callers have their own browsers, so one need not wait for another
  audit_args: [url]
  rules:
    - when: has(args.filename) || has(args.paths)
      then: deny
      reason: Leave out `filename` and `paths`. They name files on the gateway's machine.
    - when: has(args.url) && !args.url.matches("^((?i:https?)://|about:blank$)")
      then: deny
      reason: Give an http or https address.
