version: "2"

run:
  allow-parallel-runners: true
  build-tags:
    - clients
    - dist
    - upgrade

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - revive
    - unconvert
    - unparam
  exclusions:
    rules:
      # Nothing useful can be done about these errors. A deadline fails only on
      # a closed connection, which the next read or write reports.
      - linters: [errcheck]
        text: '[.`](Close|Set(Read|Write)?Deadline|Fprint(f|ln)?)` is not checked'

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - heatsink

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
