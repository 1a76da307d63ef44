description: One task, then exit
extends: base
rows:
