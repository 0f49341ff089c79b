name: generate
