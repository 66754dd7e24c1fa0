# Files, in the folders that `args` names. With no `args`, each caller has a folder of their own.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  npm: ["@modelcontextprotocol/server-filesystem"]
  command: [mcp-server-filesystem]
tested: "@modelcontextprotocol/server-filesystem@2026.8.31"
keeps_state: false
settings:
  args: ["${caller_dir}"]
  classify: {edit_file: write}   # it must quote what it replaces; write_file and move_file stay destructive
  concurrent_writes: 1           # two edits of one file at once lose one of them
  audit_args: [path, source, destination]
  # These see names, not where a symlink or a short name on Windows leads. Add a `sandbox` where that matters.
  # On Windows, `.env::$DATA` is `.env`, so a colon ends a name too.
  rules:
    # A file such as `.env.example` is a template, which projects publish.
    - when: |
        (["path", "source", "destination"].filter(key, key in args).map(key, args[key])
          + (has(args.paths) ? args.paths : []))
        .exists(path,
          path.matches(r"(?i)(^|[/\\])\.(ssh|aws|gnupg|kube|netrc|npmrc|pypirc|pgpass|git-credentials)([/\\:]|$)")
          || path.matches(r"(?i)(^|[/\\])\.env(\.[^/\\]*)?[/\\:]")
          || path.matches(r"(?i)(^|[/\\])\.env(\.[^/\\]*)?$") && !path.matches(r"(?i)\.(example|sample|template)$"))
      then: deny
      reason: Files of credentials are off limits.
    - tools: [write_file, edit_file, move_file, create_directory]
      when: |
        ["path", "source", "destination"].exists(key, key in args && args[key].matches(r"(?i)(^|[/\\])\.git([/\\:]|$)"))
      then: deny
      reason: Git runs what its own folder names, so that folder is not to be changed.
