keys:
  path: {type: file, meaning: a Python file with setup and step}
  params: {type: parameters, meaning: "what it finds in job.params, as workload.params.NAME=value"}
