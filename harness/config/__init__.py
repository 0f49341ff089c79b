"""From arguments and config files to frozen, validated RunSpecs."""
