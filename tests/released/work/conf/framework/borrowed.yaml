version: null
