description: A persistent shell and one editor, and nothing else; still sandboxed
order: 3
rows:
  - id: persona
    config:
      text: You are a software engineer, working in {{cwd}}.
      complete: true
  - id: tool-bash-persistent
  - id: tool-str-replace-editor
