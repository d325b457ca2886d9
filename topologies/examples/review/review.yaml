# Analysts look at a folder side by side, and the lead merges what they find into one report.
#   bulkhead run review.yaml --attach FOLDER --gitignore --out report
# To add an analyst, declare it and link the lead to it. Its description is its heading.
lead: lead
defaults:
  run: agentlink serve --cd -- bash "$PWD/analyse.sh"
  message_timeout: 10m

agents:
  lead:
    run: [./review-lead]
    files: [../../../build/bin/review-lead]  # lead.cc, as scripts/build leaves it
    message_timeout: null
  census:
    description: Size
    files: [{from: census.sh, to: analyse.sh}]
  cppcheck:
    description: C and C++
    files: [{from: cppcheck.sh, to: analyse.sh}]
  shellcheck:
    description: Shell scripts
    files: [{from: shellcheck.sh, to: analyse.sh}]
  historian:
    description: Git history
    files: [{from: history.sh, to: analyse.sh}]

links:
  - lead -> census
  - lead -> cppcheck
  - lead -> shellcheck
  - lead -> historian
