site_name: kstat
strict: true
theme:
  name: material
  font: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            show_root_heading: true
            show_source: false
            show_submodules: false
            filters: ["!^_"]
nav:
  - index.md
  - Basics:
      - input.md
      - kernels.md
      - methods.md
      - nulls.md
      - dependent-rows.md
      - switching.md
  - Tests:
      - views.md
      - adaptive.md
      - screening.md
      - baseline.md
      - conditional.md
      - joint.md
      - streams.md
  - Tools:
      - embedding.md
      - selection.md
      - cli.md
      - plots.md
      - integrations.md
      - sums.md
      - dask.md
  - Inside:
      - performance.md
      - calibration.md
      - exact-routes.md
      - architecture.md
  - api.md
