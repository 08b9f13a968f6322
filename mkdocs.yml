site_name: ablkit
site_description: Abductive learning in scikit-learn's style
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes]
extra_css: [style.css]
markdown_extensions:
  - md_in_html
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Concepts: concepts.md
  - Gallery:
      - gallery/index.md
      - Counts in a long table: gallery/counts.md
      - Bags with any positive: gallery/bags.md
      - Check digits: gallery/check-digits.md
      - Receipts: gallery/receipts.md
      - Sudoku: gallery/sudoku.md
      - Shortest paths: gallery/paths.md
      - Scenes with attributes: gallery/scenes.md
      - Text: gallery/text.md
      - A loop of your own: gallery/own-loop.md
      - The published methods: gallery/methods.md
  - When a fit does not learn: troubleshooting.md
  - Rules:
      - Writing a knowledge base: knowledge-bases.md
      - Rules in Python: python.md
      - Rules in Prolog and ProbLog: logic.md
      - DeepProbLog programs: deepproblog.md
      - CNF files: cnf.md
      - Routes and limits: routes.md
  - Training:
      - Your own data: data.md
      - Perception: perception.md
      - Choosing a selector: selectors.md
      - Curricula: curricula.md
      - Searches and scale: scikit-learn.md
      - The torch loss: loss.md
  - After the fit:
      - Checking a fit: trust.md
      - Predicting with the rules: prediction.md
      - Saving a model: saving.md
      - Serving without ablkit: serving.md
  - Coming from elsewhere:
      - LAMDA's ABLkit: from-lamda.md
  - Inside:
      - How it works: how-it-works.md
      - The training loop: training.md
      - Writing a plugin: plugins.md
  - Benchmarks: benchmarks.md
  - Reference:
      - API reference: api.md
      - Reference for plugins: api-plugins.md
