path: null
