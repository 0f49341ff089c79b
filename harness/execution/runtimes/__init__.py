"""Where a worker runs: on the host, or in a container by bubblewrap, Docker or Podman."""
