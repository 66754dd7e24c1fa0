"""Servers from npm and PyPI: resolving a tree of packages with hashes, and installing exactly that tree."""
