site_name: crux-cloud
site_description: Durable events and workflows for Python, on your own AWS account
strict: true
hooks: [docs/hook.py]
exclude_docs: |
  hook.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The theme would fetch its own from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Recipes: recipes.md
      - Coming from another engine: coming-from.md
  - Events:
      - Events: events.md
      - Signals: signals.md
      - State machines: machines.md
      - Stored events: stored-events.md
      - HTTP API: http.md
      - AWS sources: sources.md
  - Workflows:
      - Workflows: workflows.md
      - Steps: steps.md
      - Branches: branches.md
      - Questions: questions.md
      - Following a run: following.md
      - Long runs: long-runs.md
      - Async: async.md
      - Flow control: flow-control.md
      - Schedules: schedules.md
      - Many tenants: tenants.md
      - Agents: agents.md
      - Changing code: changing-code.md
      - Repairing runs: repairs.md
  - Testing:
      - Testing: testing.md
      - Under faults: faults.md
  - Running it:
      - Projects: projects.md
      - Deploying: deploying.md
      - CDK: cdk.md
      - Operating: operating.md
      - Dashboard: dashboard.md
      - Command line: cli.md
      - Traces: traces.md
  - Reference:
      - Python reference: reference.md
      - Limits: limits.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Changelog: repository/CHANGELOG.md
      - Contributing: repository/CONTRIBUTING.md
