"""Who may use what. No I/O."""
