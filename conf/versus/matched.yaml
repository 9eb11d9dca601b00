defaults:
  - /model/matched@_here_
