site_name: pexreduce
theme:
  name: material
  font: false
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            show_root_heading: true
            show_source: false
            heading_level: 3
            inherited_members: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Data:
      - data/spells.md
      - data/competing-risks.md
      - data/multi-state.md
      - data/event-logs.md
      - data/recurrent.md
      - data/covariates.md
      - steps.md
      - panel.md
  - Models:
      - table.md
      - learners.md
      - formulas.md
      - lags.md
      - tests.md
      - order.md
      - queries.md
      - comparisons.md
      - treatment-effects.md
      - fine-gray.md
      - time-scales.md
      - nonparametric.md
      - evaluation.md
      - plots.md
  - deployment.md
  - scale.md
  - from-r.md
  - method.md
  - validation.md
  - benchmarks.md
  - glossary.md
  - api.md
