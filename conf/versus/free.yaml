defaults:
  - /model/free@_here_
