name: Set up
description: Install the package and the book's tools into .venv, with PyTorch for the CPU.
inputs:
  python:
    description: The version of Python.
    default: "3.11"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python }}
        cache: pip
    - run: make .venv/.installed
      shell: bash
      env:
        PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
