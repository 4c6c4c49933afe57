site_name: kerasx
site_description: Checked, fast losses, metrics and layers for Keras 3
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
extra_css: [wide.css]
plugins:
  - search
  - include-markdown
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [tools/runtime_docstrings.py]
            docstring_section_style: list
            # Options are fields and generated entries, which a static signature does not show.
            docstring_options: {warnings: false}
            filters: public
            show_bases: false
            show_root_heading: true
            show_source: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Overview: index.md
  - Basics:
      - choosing.md
      - input.md
      - errors.md
      - gpu.md
      - migration.md
      - segmentation-tutorial.md
      - segmentation-demo.md
  - Losses and metrics:
      - losses.md
      - metrics.md
      - boundaries.md
      - volumes.md
      - reports.md
      - objects.md
      - ranking.md
      - images.md
      - grids.md
  - Layers:
      - attention.md
      - image-attention.md
      - heads.md
      - quantization.md
      - export.md
  - Training:
      - training.md
      - distributed.md
      - federated.md
  - Tools:
      - plots.md
      - nested.md
      - scientific.md
      - extending.md
      - testing.md
  - The project:
      - reference.md
      - performance.md
      - stability.md
      - architecture.md
      - contributing.md
