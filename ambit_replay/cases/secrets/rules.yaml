# Rules for Kingfisher, beside its own.
rules:
  - id: ambit.assigned
    name: a key, token or password
    pattern: |
      (?xi)
      (?:
        (?:api|access|auth|license|private|secret)[_.-]?key | secret | token | passw(?:or)?d
      )
      (?: \\?["']?\]?[\x20\t]{0,4}(?::=|=>|=|:)[\x20\t]{0,4}\\?["']? | [\x20\t]["']? )
      ([a-z0-9+/_-][a-z0-9+/_.-]{15,200})
    min_entropy: 3.0
    confidence: medium
    examples:
      - api_key = "EXAMPLE0example0EXAMPLE"
  - id: ambit.case-lock
    name: a case's lock
    pattern: |
      (?x)
      (ambit-replay/case-lock/[0-9]+)"\s{1,4}(?:version|platform)\x20=
    confidence: high
    examples:
      - "format = \"ambit-replay/case-lock/1\"\nplatform = \"linux/amd64\""
