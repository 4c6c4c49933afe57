site_name: kerasx
site_description: Checked, fast losses, metrics and layers for Keras 3
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
markdown_extensions: [attr_list]
extra_css: [wide.css]
hooks: [tools/manual.py, tools/messages.py]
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
      - messages.md
      - gpu.md
      - migration.md
      - segmentation-demo.md
  - Losses and metrics:
      - losses.md
      - metrics.md
      - boundaries.md
      - objects.md
      - ranking.md
      - images.md
      - grids.md
  - Layers:
      - attention.md
      - image-attention.md
      - heads.md
      - quantization.md
  - Training:
      - training.md
      - distributed.md
      - federated.md
  - Tools:
      - plots.md
      - nested.md
      - scientific.md
      - testing.md
  - The project:
      - reference.md
      - performance.md
      - stability.md
      - architecture.md
      - contributing.md
