site_name: ablkit
site_description: Abductive learning in scikit-learn's style
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
markdown_extensions:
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
validation:
  anchors: warn
nav:
  - Quick start: index.md
  - Your own data: data.md
  - Writing a knowledge base: knowledge-bases.md
  - Rules in Python: python.md
  - Rules in Prolog and ProbLog: logic.md
  - Routes and limits: routes.md
  - Predicting with the rules: prediction.md
  - Perception: perception.md
  - Choosing a selector: selectors.md
  - Curricula: curricula.md
  - A loop of your own: loss.md
  - Searches and scale: scikit-learn.md
  - Checking a fit: trust.md
  - Saving a model: saving.md
  - Writing a plugin: plugins.md
  - Moving from LAMDA's ABLkit: from-lamda.md
  - How it works: how-it-works.md
  - The training loop: training.md
  - Benchmarks: benchmarks.md
  - API reference: api.md
