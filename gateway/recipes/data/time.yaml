# Clocks and time zones. Both tools only calculate, so there is nothing to guard or to record.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  pypi: [mcp-server-time]
  command: [mcp-server-time]
tested: mcp-server-time==2026.10.19
keeps_state: false
settings:
  # Older versions have no annotations.
  classify:
    get_current_time: read
    convert_time: read
  isolation: shared   # it knows nothing of any caller
