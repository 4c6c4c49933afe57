# Zensical reads this file. Build with `make docs`, which first gathers the pages in build/docs.
site_name: kerasx
site_description: Checked, fast losses, metrics and layers for Keras 3
docs_dir: build/docs
strict: true
theme:
  font: false  # Fonts would be fetched from another site.
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
extra:
  generator: false
extra_css: [wide.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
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
            heading_level: 3
            line_length: 88
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start here:
      - Overview: index.md
      - choosing.md
      - input.md
      - errors.md
      - migration.md
  - Tutorials:
      - Segmentation: segmentation-tutorial.md
      - Restoration: restoration-tutorial.md
      - Text: text-tutorial.md
      - examples.md
  - Guides:
      - Classification: [losses.md, metrics.md, ranking.md]
      - Segmentation: [boundaries.md, volumes.md, reports.md]
      - Detection: [objects.md, boxes.md]
      - Images: [images.md, grids.md, image-attention.md]
      - Sequences: [attention.md, heads.md, tagging.md, questions.md, language-models.md, keras-hub.md]
      - Embeddings: [embeddings.md, margins.md]
      - regression.md
      - whole-set.md
      - Training: [training.md, wrappers.md, quantization.md]
      - Scaling and deployment: [gpu.md, distributed.md, federated.md, export.md]
      - Tools: [plots.md, nested.md, scientific.md]
      - Your own objects: [extending.md, testing.md]
  - Reference:
      - reference/classification.md
      - reference/segmentation.md
      - reference/objects.md
      - reference/boxes.md
      - reference/images.md
      - reference/sequences.md
      - reference/embeddings.md
      - reference/regression.md
      - reference/whole-set.md
      - reference/training.md
      - reference/federated.md
      - reference/plots.md
      - reference/nested.md
      - reference/scientific.md
      - reference/extend.md
  - Project:
      - performance.md
      - stability.md
      - Changelog: changelog.md
      - architecture.md
      - contributing.md
