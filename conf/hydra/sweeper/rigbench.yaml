# The first release's name for the only sweeper that Rigbench takes. Of a sweeper it reads `params` alone.
defaults: [basic]
