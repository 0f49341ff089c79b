keys:
  path: {type: file, meaning: a Python file with setup and step}
