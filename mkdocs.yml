site_name: fasttext-app
site_description: A fast, accurate text classifier for fastText's users.
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - labelling.md
      - guides/tickets.md
      - guides/moderation.md
      - guides/languages.md
      - guides/corpus.md
      - guides/tagging.md
      - guides/from-fasttext.md
      - guides/ship.md
  - Topics:
      - data.md
      - training.md
      - predicting.md
      - accuracy.md
      - privacy.md
  - Reference:
      - commands.md
      - settings.md
      - python.md
  - Project:
      - benchmarks.md
      - architecture.md
      - development.md
