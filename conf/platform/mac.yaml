name: mac
arch: auto
