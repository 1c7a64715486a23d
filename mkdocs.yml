site_name: fastlin
site_description: Fast linear classifiers that reach a certified optimum on raw data
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warnings: false # docstrings describe types in prose and may list several parameters on one line
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters:
              - "!^_"
              - "!_request$"
              - "!^get_metadata_routing$"
              # Members that only other fastlin packages use: of estimators, preprocessors, vectorisers and TableEncoder
              - "!^(get_predictor|capabilities)$"
              - "!^(transform_raw|transform_raw_row|get_feature_names_at|n_output_features|is_identity)$"
              - "!^(transform_to_arrays|fit_transform_to_arrays|build_analysis_steps)$"
              - "!^(encode|fit_encode|create_learners|build_features|set_encodings|used_encodings)$"
nav:
  - Getting started:
      - Overview: index.md
      - choosing-a-model.md
      - examples.md
      - migrating.md
  - User guide:
      - fitting.md
      - many-classes.md
      - feature-selection.md
      - choosing-c.md
      - online.md
      - concurrency.md
      - generative.md
      - kernels.md
      - gradient-descent.md
      - text.md
      - files.md
      - scaling.md
      - gpu.md
      - command-line.md
      - scoring.md
      - explaining.md
      - plots.md
      - saving.md
  - Reference:
      - api.md
      - limits.md
      - model-format.md
      - performance.md
  - Development:
      - architecture.md
      - extending.md
