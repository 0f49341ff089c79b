name: host
