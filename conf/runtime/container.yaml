name: container
image: debian:trixie
engine: auto
