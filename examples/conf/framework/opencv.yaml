# The recipe of the same name is found in ../recipes.
