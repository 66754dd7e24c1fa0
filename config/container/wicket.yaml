# What the chart and the Compose file serve until you give them your own: no servers, and one caller.
personas:
  admin: {access: destructive}

callers:
  admin: {persona: admin, key: "${ADMIN_KEY}", roles: [auditor, approver]}
