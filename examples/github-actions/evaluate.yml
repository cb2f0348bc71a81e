# Copy to .github/workflows/. It verifies a bundle, runs a candidate on it, signs as this workflow, and
# publishes the result. No signing key is stored anywhere.
#
# The repository holds bundles/suite, candidate/ and trust.toml, which names the bundle's author. Its settings
# hold these variables, and the secret REGISTRY_TOKEN:
#   AMBIT_REPLAY_SOURCE  what `pip install` takes for ambit-replay, pinned: a wheel, or a git URL and commit
#   RESULTS              where results go, as REGISTRY/NAME
#   REGISTRY_USER        who logs in there
name: evaluate

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

jobs:
  evaluate:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
      # Lets Sigstore certify this workflow's identity.
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install
        env:
          SOURCE: ${{ vars.AMBIT_REPLAY_SOURCE }}
        run: |
          pip install "$SOURCE"
          # Ubuntu denies the user namespaces that bubblewrap needs. Without this, Docker is used.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Verify the cases
        run: ambit-replay verify bundles/suite --trust trust.toml

      - name: Run and sign
        # Exit 5 means that the runs await a judge, as they do on cases whose oracles this job cannot open.
        run: |
          ambit-replay --keyless run bundles/suite --candidate candidate -o result \
            --trust trust.toml --allow-failures || [ $? = 5 ]

      - name: Verify the result
        run: ambit-replay verify result --trust trust.toml

      - name: Log in to the registry
        env:
          RESULTS: ${{ vars.RESULTS }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: echo "$REGISTRY_TOKEN" | docker login "${RESULTS%%/*}" --username "$REGISTRY_USER" --password-stdin

      - name: Publish
        env:
          DESTINATION: ${{ vars.RESULTS }}:run-${{ github.run_id }}-${{ github.run_attempt }}
        run: ambit-replay publish result "$DESTINATION" --trust trust.toml
