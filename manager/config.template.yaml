# The manager's config. docs/configuration.md lists every key.
# Relative paths start at this file's folder. Restart the manager after a change.
server:
  host: 127.0.0.1
  port: {port}
database:
  url: sqlite:///data/cicd.db  # or mysql://user:password@host:3306/cicd
auth:
  # Keep both with your backups, and give every instance the same.
  jwtSecret: '{jwt_secret}'
  encryptKey: '{encrypt_key}'
