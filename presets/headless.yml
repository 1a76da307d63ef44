description: One task, then exit
extends: base
rows:
  - id: headless
    config:
      hiddenTools: [ask_user_question]
patch:
  - id: budget
    config: { unattended: true }
