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
  - Manual:
      - index.md
      - tutorial.md
      - background.md
  - How to:
      - how-to/monitor.md
      - how-to/embeddings.md
      - how-to/groups.md
      - how-to/dependent-rows.md
      - how-to/causal.md
      - how-to/loss.md
      - how-to/large-data.md
      - how-to/gpu.md
      - how-to/command.md
  - Reference:
      - reference/tests.md
      - reference/baseline.md
      - reference/screen.md
      - reference/streams.md
      - reference/input.md
      - reference/kernels.md
      - reference/methods.md
      - reference/nulls.md
      - reference/embedding.md
      - reference/selection.md
      - reference/sums.md
      - reference/torch.md
      - reference/plots.md
      - reference/integrations.md
      - reference/command.md
      - reference/formats.md
      - reference/routes.md
      - reference/switching.md
  - Evidence:
      - evidence/speed.md
      - evidence/level-and-power.md
  - architecture.md
