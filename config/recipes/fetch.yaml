# Pages from the public web. A read can still carry data out in its address, so addresses are recorded.
servers:
  fetch:
    pypi: mcp-server-fetch==2026.10.24
    rate_limit: 120/minute
    timeout: 45s
    audit_args: [url]
    # The prompt fetches too, and rules apply to tools only.
    prompts: {deny: ["*"]}
    # A rule sees the address, not what its name resolves to or where it redirects. The server checks those itself,
    # unless it is given --allow-private-ips.
    rules:
      - when: '!args.url.matches(r"^(?i:https?)://([A-Za-z0-9-]+\.)+[A-Za-z][A-Za-z0-9-]*(:[0-9]+)?([/?#]|$)")'
        then: deny
        reason: Give an http or https address with a public domain name, and no IP address or password.
      - when: 'args.url.matches(r"(?i)^[^/]*//[^/?#]*\.(localhost|localdomain|local|internal|intranet|lan|home|corp|arpa|svc)([:/?#]|$)")'
        then: deny
        reason: Names on private networks are off limits.

personas:
  reader: {access: read}
  writer: {access: write}
  admin: {access: destructive}
