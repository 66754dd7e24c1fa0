"""Moving in: servers from hosts' files into the configuration, and the gateway into hosts' files."""
