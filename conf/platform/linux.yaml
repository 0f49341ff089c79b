name: linux
arch: auto
