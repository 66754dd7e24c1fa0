# Git repositories. Give it `args: [--repository, PATH]`, or a caller can name any repository on the machine.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  pypi: [mcp-server-git]
  command: [mcp-server-git]
tested: mcp-server-git==2026.10.19
keeps_state: false
settings:
  classify: {git_checkout: destructive}   # it changes the files under whoever else works there
  concurrent_writes: 1                    # Git has one index, and fails if it is locked
  audit_args: [repo_path, branch_name, revision, target]
  rules:
    - when: |
        ["target", "revision", "branch_name", "base_branch", "contains", "not_contains"]
        .exists(key, key in args && type(args[key]) == string && args[key].startsWith("-"))
      then: deny
      reason: Name a branch or a commit, not an option.
