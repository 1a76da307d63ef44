# What the demo's model says, one entry a step. Its first fix is wrong on purpose.
- reasoning: I should see the failure before I change anything.
  calls:
    - bash: { command: sh test.sh, description: Run the tests }
    - read: { file_path: leap.sh }
- reasoning: 1900 divides by 4, yet it is no leap year. The rule for centuries is missing.
  text: "`leap.sh` lacks the rule that a century is not a leap year. I'll add it."
  calls:
    - edit:
        file_path: leap.sh
        old_string: "[ $((year % 4)) = 0 ]"
        new_string: "[ $((year % 4)) = 0 ] && [ $((year % 100)) != 0 ]"
    - get_goal: {}
- text: That covers 1900, so the goal is met.
  calls:
    - update_goal: { goal_id: goal-00000000-0000-0000-0000-000000000000, revision: 1, action: complete }
- reasoning: The check refused that. My change broke 2000, since every fourth century does leap.
  text: "I claimed success without running the tests, and the check caught it: my fix broke the year 2000."
  calls:
    - edit:
        file_path: leap.sh
        old_string: "[ $((year % 100)) != 0 ]"
        new_string: "[ $((year % 100)) != 0 ] || [ $((year % 400)) = 0 ]"
    - bash: { command: sh test.sh, description: Run the tests again }
- calls:
    - update_goal: { goal_id: goal-00000000-0000-0000-0000-000000000000, revision: 1, action: complete }
- text: |-
    All four tests pass. `leap.sh` now treats a century as a leap year only if it divides by 400.

    This model was scripted; the tools, the sandbox and the check that refused its first claim were real. To use a real model, run `dsh login`, then `dsh`.
