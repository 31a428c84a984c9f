# Copy to .github/workflows/. The job fails unless the `require` of evals/study.yaml is shown to hold.
# It expects a checkout of fairtrial as a submodule in vendor/fairtrial.
name: Evaluate
on: pull_request
permissions:
  contents: read
jobs:
  evaluate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - run: pip install ./vendor/fairtrial
      - run: fairtrial run evals/study.yaml --out run --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: run
          path: |
            run
            junit.xml
