defaults:
  - /model/posterior@_here_
