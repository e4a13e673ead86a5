site_name: safenum
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - index.md
  - which-tool.md
  - accuracy.md
  - functions.md
  - accurate.md
  - pairs.md
  - derivatives.md
  - diagnose.md
  - reproducible.md
  - examples.md
  - Families:
      - transforms.md
      - reductions.md
      - solvers.md
      - factorizations.md
      - softmax.md
      - special.md
      - error-free.md
      - rounding.md
      - training.md
      - quantization.md
      - random.md
  - Trust:
      - testing.md
      - evidence.md
      - known-bugs.md
      - devices.md
  - performance.md
  - architecture.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            force_inspection: true
            filters: ["!^_"]
