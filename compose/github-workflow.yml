# An example for .github/workflows/. It needs no secret, so it also runs for pull requests from forks.
name: Replay
on: pull_request
permissions:
  contents: read

jobs:
  replay:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
        with:
          persist-credentials: false
      # Put the owner and a commit of orca-runner's repository here.
      - uses: OWNER/orca-runner@COMMIT
        with:
          paths: tests/recordings
          images: claude
          # The version that the bundles were recorded with.
          agent-version: 2.1.361
          verify: npm test
