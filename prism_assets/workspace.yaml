load_from:
  - python_module:
      module_name: prism_assets.definitions
      location_name: prism
      working_directory: .
