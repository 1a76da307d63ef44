description: The far end of --remote, which serves this machine's files and processes
rows:
  - id: world-local
