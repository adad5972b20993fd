"""From jobs/*.toml to definitions, commands and variables."""
