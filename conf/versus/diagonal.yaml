defaults:
  - /model/diagonal@_here_
