# The ten commonest words of a text. Each stage's output goes on to the next, and the last answers.
#   bulkhead run pipeline.yaml - < LICENSE
lead: split
agents:
  split:
    run: agentlink serve --to count -- sh -c 'tr A-Z a-z | tr -cs a-z "\n" | sed /^$/d'
  count:
    run: agentlink serve --to rank -- sh -c 'sort | uniq -c'
  rank:
    run: agentlink serve -- sh -c 'sort -k1,1nr -k2 | head'

links:
  - split -> count -> rank
