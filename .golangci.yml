version: "2"
run:
  build-tags: [integration, faults]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - gocyclo
    - intrange
    - makezero
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
    - depguard
  settings:
    gocyclo:
      min-complexity: 25
    misspell:
      locale: ""
    errcheck:
      # Closing what was only read cannot lose data.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (shadowlog/internal/vfs.File).Close
        - (*os.File).Close
    depguard:
      rules:
        below-the-broker:
          files: ["**/tiering/**", "**/archiver/**", "**/shadowindex/**", "**/remote/**", "**/internal/**", "!$test"]
          deny:
            - pkg: shadowlog/broker
              desc: the broker imports these packages, never the other way round
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [shadowlog]
