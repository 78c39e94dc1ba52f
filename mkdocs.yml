site_name: napari-evseg
site_description: Evidence-guided tumor segmentation of whole-slide H&E images, in napari
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            preload_modules: [src_models]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            filters: ["!^_"]
extra_css: [tables.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Install: installing.md
      - Segment your own slides: segmenting.md
      - Can I trust this mask?: trust.md
      - Read the evidence: evidence.md
      - Correct and retrain: correcting.md
      - Use annotation files: annotations.md
      - Export: exports.md
      - Train on patches: training.md
      - Run cohorts and clusters: cohorts.md
  - The model:
      - The starter's card: starter/README.md
      - The first starter's card: starter-1/README.md
      - Method: method.md
      - Figures: figures.md
  - Reference:
      - Commands and Python: reference.md
      - Python API: api.md
      - Recipes: recipes.md
      - Formats: formats.md
      - Results: results.md
  - For contributors:
      - Contributing: contributing.md
      - Architecture: architecture.md
