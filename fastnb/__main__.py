from fastnb.cli import script

script()
