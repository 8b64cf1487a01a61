title: "ModelLens: Subgroup Robustness by Experiment"
author: The ModelLens authors
copyright: "2026"

only_build_toc_files: true
exclude_patterns: [".*", _build, modellens, tests, README.md, CONTRIBUTING.md]

# Notebooks are committed with their outputs. See CONTRIBUTING.md.
execute:
  execute_notebooks: "off"
  stderr_output: error

sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  config:
    html_static_path: [book/_static]
    html_css_files: [custom.css]
    myst_heading_anchors: 3
    autodoc_default_options: {members: true, show-inheritance: true}
    autodoc_member_order: bysource
    autodoc_typehints: none
    default_role: code
