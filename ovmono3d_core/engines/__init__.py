"""Exports, caches, checks and runs any network.

`spec` says how a network is described, `backends` what a backend offers, and `network.open_network`
puts the two together.
"""
