version: "2"
run:
  timeout: 45m
  build-tags: [soak]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    errcheck:
      exclude-functions:
        - (io.ReadCloser).Close
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
