# One Git repository. Set GIT_REPOSITORY to its full path, in the environment or in .env.
servers:
  git:
    pypi: mcp-server-git==2026.10.19
    args: [--repository, "${GIT_REPOSITORY}"]   # without this, a caller can name any repository on the machine
    classify: {git_checkout: destructive}       # it changes the files under whoever else works there
    concurrent_writes: 1                        # Git has one index, and fails if it is locked
    audit_args: [repo_path, branch_name, revision, target]
    rules:
      - when: '["target", "revision", "branch_name"].exists(key, key in args && args[key].startsWith("-"))'
        then: deny
        reason: Name a branch or a commit, not an option.

personas:
  reader: {access: read}
  writer: {access: write}
  admin: {access: destructive}
