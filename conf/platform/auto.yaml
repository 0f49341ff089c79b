name: auto
arch: auto
