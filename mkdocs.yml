site_name: ambit-replay
site_description: Evaluation results that a stranger can check
strict: true
use_directory_urls: false

theme:
  name: mkdocs
  # It would be loaded from another site.
  highlightjs: false
  navigation_depth: 3

# The hooks take the menu from docs/index.md, and fill in the references to the commands and the Python API.
hooks: [scripts/mkdocs_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature_annotations: true
            separate_signature: true
