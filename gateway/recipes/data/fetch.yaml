# Pages from the public web.
match:
  pypi: [mcp-server-fetch]
  command: [mcp-server-fetch]
tested: mcp-server-fetch==2026.10.24
keeps_state: false
settings:
  audit_args: [url]        # a read can still carry data out in its address
  prompts: {deny: ["*"]}   # the prompt fetches too, and rules apply to tools only
  # A rule sees the address, not what its name resolves to or where it redirects. The server checks those itself,
  # unless it is given --allow-private-ips.
  rules:
    - tools: [fetch]
      when: '!args.url.matches(r"^(?i:https?)://([A-Za-z0-9-]+\.)+[A-Za-z][A-Za-z0-9-]*(:[0-9]+)?([/?#]|$)")'
      then: deny
      reason: Give an http or https address with a public domain name, and no IP address or password.
    - tools: [fetch]
      when: 'args.url.matches(r"(?i)^[^/]*//[^/?#]*\.(localhost|localdomain|local|internal|intranet|lan|home|corp|arpa|svc)([:/?#]|$)")'
      then: deny
      reason: Names on private networks are off limits.
