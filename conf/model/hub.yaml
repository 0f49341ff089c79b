id: null
