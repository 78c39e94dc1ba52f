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
  - Changelog: CHANGELOG.md
  - User guide:
      - Tutorial: tutorial.md
      - Install: installing.md
      - Open and segment slides: segmenting.md
      - Can I trust this mask?: trust.md
      - Review regions and their evidence: reviewing.md
      - Teach it with a few dabs: teaching.md
      - Use another model: other-models.md
      - Correct the mask and retrain: correcting.md
      - Measure: measuring.md
      - Score a mask: scoring.md
      - Count cells: cells.md
      - Export: exports.md
      - Run a cohort: cohorts.md
      - A study from start to finish: study.md
      - Use annotation files: annotations.md
      - Keep and share results: results.md
      - Slide formats: formats.md
      - Troubleshooting: troubleshooting.md
      - Glossary: glossary.md
      - Commands and Python: reference.md
      - Python API: api.md
  - The model and its validation:
      - The starter's card: starter/README.md
      - The nucleus detector's card: nuclei/README.md
      - Figures: figures.md
      - The method: method.md
      - The evidence bank: evidence.md
      - Train and score a model: training.md
      - Recipes: recipes.md
      - The second starter's card: starter-2/README.md
      - The first starter's card: starter-1/README.md
  - Development:
      - Contributing: contributing.md
      - Architecture: architecture.md
      - Extend it: extending.md
      - Stored formats: storage.md
