# A headless browser for each caller, which forgets its cookies when it stops. It needs Chrome on this machine.
# Pages reach whatever this machine reaches, private addresses included.
servers:
  browser:
    npm: "@playwright/mcp@0.0.88"
    args: [--headless, --isolated, --no-webmcp, --output-dir, "${caller_dir}"]
    deny:
      - browser_run_code_unsafe   # runs code in the server's own process
      - browser_file_upload       # sends this machine's files to a page
    # The server calls every action destructive. Moving about is a write here; clicking, typing and scripts stay so.
    classify:
      browser_navigate*: write
      browser_tabs: write
      browser_hover: write
      browser_resize: write
      browser_emulate_media: write
      browser_close: write
    concurrent_writes: 8          # callers have their own browsers, so one need not wait for another
    audit_args: [url]
    rules:
      - when: has(args.filename) || has(args.paths)
        then: deny
        reason: Leave out `filename` and `paths`. They name files on the gateway's machine.
      - when: has(args.url) && !args.url.matches("^(?i:https?)://")
        then: deny
        reason: Give an http or https address.

personas:
  reader: {access: read}
  writer: {access: write}
  admin: {access: destructive}
